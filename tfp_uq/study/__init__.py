"""A study as it is stored: its files, its record, and their migrations."""
