"""Coordinate ascent on the evidence lower bound, and what else the same messages can do."""
