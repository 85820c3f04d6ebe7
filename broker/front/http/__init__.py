"""MCP on Streamable HTTP, with the health and metrics pages."""
