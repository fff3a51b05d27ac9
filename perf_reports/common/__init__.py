"""What the commands and reports share."""
