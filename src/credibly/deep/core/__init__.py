"""What every method works with: data, a network, a likelihood and its predictions."""
