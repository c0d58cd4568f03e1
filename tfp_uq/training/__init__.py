"""From cases to a study: recipes, the training loop, devices, and cross-validation."""
