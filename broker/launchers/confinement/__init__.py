"""The sandbox that `stockade run` puts round a client, with its hooks, plugins and other MCP servers."""
