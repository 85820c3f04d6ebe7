"""Reviewing and rewinding many changes at once."""
