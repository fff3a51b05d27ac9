"""The counts of tensors as they are written, before any scheduling."""
