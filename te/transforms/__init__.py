"""Passes from stages to stages, which the differentiator and the scheduler share."""
