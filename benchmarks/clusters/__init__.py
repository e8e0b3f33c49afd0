"""Benchmarks of more than one process."""
