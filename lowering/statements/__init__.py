"""From a schedule to the statements of a loop program."""
