"""Layers and losses whose backward pass people write by hand."""
