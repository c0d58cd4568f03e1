"""A last-layer Laplace posterior, and updating it at a new site."""
