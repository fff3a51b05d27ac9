"""The counts of a loop program, worked out in closed form or counted by running it."""
