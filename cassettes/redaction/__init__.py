"""Keeps secrets out of everything that retape writes."""
