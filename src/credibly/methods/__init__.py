"""Inference methods, and their registry."""
