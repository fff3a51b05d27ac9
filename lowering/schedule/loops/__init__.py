"""Passes on loops over time: what joins them, what they store, and how it is laid out."""
