"""A cassette on disk: its lines, and how they are read, written and revised."""
