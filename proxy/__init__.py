"""The live side: the mitmproxy addon, and the agent's process and environment."""
