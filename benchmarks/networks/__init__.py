"""Benchmarks of `credibly.deep`."""
