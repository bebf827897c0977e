"""Derives rules from offline reruns of one cassette, for `retape learn`."""
