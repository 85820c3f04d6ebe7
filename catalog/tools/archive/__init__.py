"""Tar and zip archives. They are read and written in the worker, so that every entry is checked."""

from catalog.toolset import Toolset

archive = Toolset("archive")
