"""Checkpoints as a worker takes them: comparing files with an index, and recording the difference for Undo."""
