"""The agent's process: how it is started, its environment, its ports and its isolation."""
