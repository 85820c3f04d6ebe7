"""Starting a client for `stockade run`: one module for each, which plans its command line and environment."""
