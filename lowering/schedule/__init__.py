"""Passes that decide how stages run. `lowering.schedule.passes` lists them in order."""
