"""C source for a loop program."""

from lowering.backends.c.kernel import emit_c

__all__ = ["emit_c"]
