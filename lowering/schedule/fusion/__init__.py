"""Fusion groups: stages that run together tile by tile, in cache and on threads."""
