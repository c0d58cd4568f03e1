"""Reading whole slides: their files, their tissue and their tiles."""
