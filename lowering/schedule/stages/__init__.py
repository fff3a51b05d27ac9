"""Passes over the whole graph of stages."""
