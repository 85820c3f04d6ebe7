"""The back end that builds a planned sandbox with bubblewrap and seccomp."""
