"""The daemon's side of MCP on a client's stdin and stdout."""
