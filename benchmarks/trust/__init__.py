"""Benchmarks of the approximations, their verdict and its repair."""
