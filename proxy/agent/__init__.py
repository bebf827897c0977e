"""Starts the agent's process, and handles its environment, ports and isolation."""
