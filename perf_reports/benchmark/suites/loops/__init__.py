"""Recurrences and simulations, differentiated through their steps."""
