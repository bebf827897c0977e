"""Compares two runs step by step, and finds the root cause of each difference."""
