"""Latent Gaussian structure: a normal field with a sparse precision, and few other parameters."""
