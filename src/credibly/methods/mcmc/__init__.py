"""Markov chain Monte Carlo: one driver, and the kernels that run on it."""
