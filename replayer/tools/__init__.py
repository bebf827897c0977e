"""Serving the tools that run inside the agent, from the results that a cassette's requests hold."""
