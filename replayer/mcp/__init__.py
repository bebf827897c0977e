"""Serves the recorded sessions of MCP servers."""
