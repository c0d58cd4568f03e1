"""Slides whose outlines label their tiles."""
