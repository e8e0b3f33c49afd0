"""From a Python function to machine code, with as little waiting as possible."""
