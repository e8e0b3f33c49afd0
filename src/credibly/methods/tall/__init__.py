"""Samplers whose steps read only a batch of the rows."""
