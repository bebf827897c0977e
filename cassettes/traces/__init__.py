"""Derives the steps of a run from its exchanges, and reads and writes trace files."""
