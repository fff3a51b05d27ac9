"""C source for a loop program."""

from lowering.c.kernel import emit_c

__all__ = ["emit_c"]
