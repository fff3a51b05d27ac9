"""What `tegrad cost` shows: one operator's counts and predicted time, stage by stage."""
