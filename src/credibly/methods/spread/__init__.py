"""One fit on many devices, processes or workers."""
