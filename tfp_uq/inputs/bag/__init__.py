"""Many images or vectors under one label: a slide's tiles, a smear's cells, a patient's two eyes."""
