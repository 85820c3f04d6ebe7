"""Turning the logs of tests, builds and linters into counts and failures. Parsers take text and do no I/O."""
