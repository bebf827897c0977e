"""Live traffic and the agent's process: recording, outbound connections, MCP and shims."""
