"""Filters over a file or the pipe. None of them can start a program that the caller chooses."""

from catalog.toolset import Toolset

text = Toolset("text")

COREUTILS = "Install the `coreutils` package."
