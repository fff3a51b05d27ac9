"""Apply a plan to its nest."""
