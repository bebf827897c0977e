"""Renews the answers in a cassette from real traffic."""
