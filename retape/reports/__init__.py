"""Renders runs and findings for people and programs."""
