"""Single operators: custom ones, those that frameworks fuse by hand, and those of libraries."""
