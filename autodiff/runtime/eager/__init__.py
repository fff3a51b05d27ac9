"""Arrays that record what is done to them, and the sweep back through that record."""
