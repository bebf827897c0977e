"""Runs the scenarios in the settings, and sums up the results of scenarios or tests."""
