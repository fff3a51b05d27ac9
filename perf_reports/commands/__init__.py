"""The subcommands of `tegrad`, each named after its module.

A module has `configure(parser)`, which adds its arguments, and `run(arguments)`, which returns the
exit status or raises `UsageError`. Its docstring is its help. Every module is imported for every
command, so one that needs a slow library imports it in `run`.
"""
