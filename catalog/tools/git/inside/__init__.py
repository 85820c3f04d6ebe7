"""What git's tools and steps do in a worker."""
