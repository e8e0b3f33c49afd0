"""Held-out rows: what they tune, and what they then say of the predictions."""
