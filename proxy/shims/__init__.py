"""Code that runs inside the agent, for clients that ignore the proxy variables."""
