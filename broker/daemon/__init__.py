"""The daemon as a process: its lock, its socket, its start and its end."""
