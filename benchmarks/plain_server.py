"""An MCP server on the SDK alone: no sandbox, no checks, no log. It listens on the descriptor in argv[1]."""

import socket
import sys
from pathlib import Path

import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


async def list_tools(ctx, params):
    return types.ListToolsResult(tools=[types.Tool(name="Cat", input_schema=SCHEMA)])


async def call_tool(ctx, params):
    return types.CallToolResult(content=[types.TextContent(text=Path(params.arguments["path"]).read_text())])


if __name__ == "__main__":
    server = Server(
        "plain", on_list_tools=list_tools, on_call_tool=call_tool, get_tool_input_schema={"Cat": SCHEMA}.get
    )
    config = uvicorn.Config(server.streamable_http_app(), log_level="warning", loop="uvloop", http="httptools")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
