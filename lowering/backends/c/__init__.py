"""C source for a loop program."""

from lowering.backends.c.kernel import emit_c, emit_source
from lowering.backends.c.source import Function, Source

__all__ = ["Function", "Source", "emit_c", "emit_source"]
