"""Reading and changing files, and taking changes back."""

from catalog.toolset import Toolset

files = Toolset("files", hint="Undo reverses what a file tool or a command changed; Changes lists it.")
