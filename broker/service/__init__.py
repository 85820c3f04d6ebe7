"""The daemon's parts put together, as the fronts see them."""
