"""The verdict on a run: its differences, bad patterns and broken invariants."""
