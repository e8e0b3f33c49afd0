"""Methods for latent Gaussian models: a normal field at each of some hyperparameters."""
