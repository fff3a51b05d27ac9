"""Custom ops on the arrays of each library."""
