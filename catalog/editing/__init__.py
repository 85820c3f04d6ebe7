"""Changing text: edits, patches and replacements that keep every other byte."""
