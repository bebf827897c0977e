"""Code that runs inside the agent, to send clients that ignore the proxy variables through us."""
