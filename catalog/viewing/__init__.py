"""Showing a file to a model: ranges of text, images, PDFs and databases, and which lines it was shown."""
