"""The schedule tree and the loop program."""
