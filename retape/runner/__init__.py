"""Starts and ends a run: a recording or a replay, of a command, this process or a service."""
