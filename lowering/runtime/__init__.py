"""Compile generated C, keep it on disk, load it and call it on arrays."""
