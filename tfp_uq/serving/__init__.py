"""A SavedModel for TF Serving that answers as `predict` does."""
