"""Record an agent's model and tool calls, replay them offline, and diff the runs."""

__version__ = "0.1.0"
