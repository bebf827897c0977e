"""Serves a cassette to the agent, over HTTP and WebSocket."""
