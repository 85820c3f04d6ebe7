"""Sandboxes: what one shows, how that is found out, and the back end that enforces it."""
