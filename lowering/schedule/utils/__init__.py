"""What the scheduling passes share."""
