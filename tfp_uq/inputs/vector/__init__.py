"""A vector of numbers for each case, such as a foundation model's embedding."""
