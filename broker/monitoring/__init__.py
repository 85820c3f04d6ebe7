"""Counts of finished calls, and the metrics page."""
