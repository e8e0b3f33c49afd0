"""PyMC and Bambi models, through PyTensor's JAX backend.

PyMC is optional and slow to load, so each function imports what it needs.
"""
