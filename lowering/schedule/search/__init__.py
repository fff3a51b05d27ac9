"""Choose the plan of one nest. Nothing here rewrites it."""
