"""The command line's side of the daemon's socket."""
