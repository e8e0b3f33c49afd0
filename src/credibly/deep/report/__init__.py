"""The table, the plots and the page of a posterior over networks."""
