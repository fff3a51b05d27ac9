"""What users call to define tensors."""
