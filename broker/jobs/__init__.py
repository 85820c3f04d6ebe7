"""Calls that outlive their reply."""
