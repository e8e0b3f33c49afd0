"""`fit` and `Posterior`: a thin facade over the layers below."""
