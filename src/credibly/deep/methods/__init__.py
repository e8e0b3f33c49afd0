"""One file for each way to a posterior."""
