"""The `credibly` command."""
