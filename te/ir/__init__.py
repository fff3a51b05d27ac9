"""The stage IR: tensors, the stages that define them, and their reference meaning."""
