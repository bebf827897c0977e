"""The runs that are stored in .retape/runs, and the names by which users refer to runs."""
