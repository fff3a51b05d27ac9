"""From a loop program to source code."""
