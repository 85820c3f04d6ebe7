"""The tools and steps that work on the history. Callers know them as part of the `files` toolset."""
