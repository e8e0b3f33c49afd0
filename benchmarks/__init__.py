"""Speed and memory of credibly beside its peers. `make bench` runs them."""
