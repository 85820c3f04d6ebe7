"""Configuring MCP clients to use Stockade."""
