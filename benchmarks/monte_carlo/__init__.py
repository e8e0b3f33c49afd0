"""Benchmarks of the samplers beyond NUTS."""
