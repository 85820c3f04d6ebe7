"""A sandbox as data, and the pure functions that shape it."""
