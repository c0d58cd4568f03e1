"""A user's sheet: what its columns hold, and which file each row names."""
