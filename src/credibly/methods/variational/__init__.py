"""Approximations: distributions that an optimiser fits to the posterior."""
