"""Turning what tests, builds and linters write into counts and failures. Only `running` does I/O."""
