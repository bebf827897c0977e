"""A pytest plugin that drives a `retape` command which is installed apart from the project."""
