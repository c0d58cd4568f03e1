"""The image as an input."""
