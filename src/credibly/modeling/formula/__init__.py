"""Regression models from a formula and a table."""
