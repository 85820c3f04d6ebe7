"""MCP on stdin and stdout: the keeper in `stockade stdio`, and the session in the daemon."""
