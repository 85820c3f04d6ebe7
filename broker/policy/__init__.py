"""Configuration, identity and approval."""
