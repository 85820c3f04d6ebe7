"""The only route between a sandbox and a network."""
