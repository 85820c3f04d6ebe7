"""The path of one call: admit, approve, run, reply."""
