"""Runs and reports as web pages, rendered on the server, with no script."""
