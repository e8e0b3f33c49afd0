"""Plots of a posterior, and the page that holds them."""
