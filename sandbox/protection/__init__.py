"""Finding the protected and hidden paths of a workspace, and noticing when they change."""
