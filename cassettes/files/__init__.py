"""Reads, writes and revises cassette files."""
