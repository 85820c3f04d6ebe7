"""How a git sandbox tells the tools inside it what it left writable. Each variable holds a JSON list of paths."""

FOLDERS_VARIABLE = "STOCKADE_GIT_FOLDERS"
"""The folders in which repositories keep their data."""

UNPROTECTED_VARIABLE = "STOCKADE_GIT_UNPROTECTED"
"""Protected paths and hook folders that git tracks, and that a checkout may therefore update."""
