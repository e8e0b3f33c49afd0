"""Benchmarks of the methods that use a model's structure."""
