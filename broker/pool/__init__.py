"""Scheduling calls on supervised workers."""
