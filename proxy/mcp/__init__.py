"""Records and replays stdio MCP servers, through the `retape mcp` wrapper."""
