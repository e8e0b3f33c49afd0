"""Plumbing that the JAX half and the PyTorch half share. It imports neither."""
