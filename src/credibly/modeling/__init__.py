"""What a model offers to a method, and one file per constructor."""
