"""Passes that keep long sums accurate."""
