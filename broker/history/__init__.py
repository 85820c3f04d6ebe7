"""Histories as the daemon sees them: which commands are running, and when a worker must look at which paths."""
