"""Finding files, and what their folders say."""
