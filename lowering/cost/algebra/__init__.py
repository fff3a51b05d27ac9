"""Counting the points of loop nests, as formulas in their sizes."""
