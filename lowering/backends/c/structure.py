"""Tell which statements can share one C function, without spelling them."""

from collections.abc import Collection, Hashable

from lowering.backends.c.streams import Hints
from lowering.ir.loops import Fail, For, StageBody, Statement
from lowering.ir.structure import Structure
from te.core.nodes import Label


class StatementStructure(Structure):
    """`key` has all that decides the C, but for names. Checks are counted from `first_check`."""

    def __init__(self, statement: Statement, outer: Collection[Label], hints: Hints) -> None:
        self.first_check: int | None = None
        self._outer, self._hints = outer, hints
        super().__init__(statement)

    def encode(self, value: object) -> Hashable:
        if isinstance(value, StageBody):
            return self.encode(value.body)
        if isinstance(value, Fail):
            if self.first_check is None:
                self.first_check = value.number
            return Fail, value.number - self.first_check, self.encode(value.details)
        if isinstance(value, For):
            return super().encode(value), self.encode(self._hints.get(id(value), ()))
        return super().encode(value)

    def encode_label(self, label: Label) -> Hashable:
        return super().encode_label(label), label in self._outer
