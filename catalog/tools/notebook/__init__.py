"""Showing and editing Jupyter notebooks by cell."""

from catalog.toolset import Toolset

notebooks = Toolset("notebook", markers=("*.ipynb",))
