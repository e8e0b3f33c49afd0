"""The checks that make a verdict."""
