"""Sandbox plans as data, and the Linux back end that enforces them. Knows no tool."""
