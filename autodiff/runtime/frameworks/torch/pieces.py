"""Take the equal pieces of a tensor in one call.

    a = x[:, 0];  b = x[:, 1];  c = x[:, 2]
becomes
    a, b, c = x.unbind(1)

Autograd gives each slice a gradient the size of the whole, which makes a loop over them quadratic.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from autodiff.runtime.frameworks.torch.graph import Call, Value, aten

_MOST_PIECES_PER_USE = 32  # each costs a view, used or not
_SLICE_DEFAULTS: tuple[Any, ...] = (None, 0, None, None, 1)


class _Cut(NamedTuple):
    whole: Value
    axis: int
    width: int | None  # None if the pieces lack the axis

    @property
    def pieces(self) -> int:
        return int(-(-self.whole.shape[self.axis] // (self.width or 1)))


def is_piece(call: Call) -> bool:
    """Whether its results are equal parts of a tensor, which do not overlap."""
    return call.name in ("aten.unbind", "aten.split") or _piece(call) is not None


def _piece(call: Call) -> tuple[_Cut, int] | None:
    """The cut of which a slice is one piece, and which piece."""
    if call.op not in (aten.select.int, aten.slice.Tensor):
        return None
    whole, axis, start, _, step = call.args + _SLICE_DEFAULTS[len(call.args) :]
    size, start = whole.shape[axis], 0 if start is None else start
    width = None if call.op is aten.select.int else call.values[0].shape[axis]
    if any(type(n) is not int for n in (size, start, step)) or not isinstance(width, int | None):
        return None
    if step != 1 or width == 0:
        return None
    place, offset = divmod(max(start + size, 0) if start < 0 else start, width or 1)
    return None if offset else (_Cut(whole, axis % len(whole.shape), width), place)


def joined(calls: Sequence[Call], results: Iterable[Value]) -> dict[Call, Call | None]:
    """What to run in place of some of `calls`: the one call at its first piece, and then none."""
    # The caller may update a view in place, which autograd refuses for one of several results.
    returned = {view for value in results for view in _views_behind(value)}
    groups: dict[tuple[_Cut, int], dict[int, Call]] = defaultdict(dict)
    repeats: Counter[tuple[_Cut, int]] = Counter()
    for call in calls:
        piece = _piece(call) if call.records_grad else None
        if piece and call.values[0].requires_grad and call.values[0] not in returned:
            groups[piece[0], repeats[piece]][piece[1]] = call
            repeats[piece] += 1
    replaced: dict[Call, Call | None] = {}
    for (cut, _), members in groups.items():
        if len(members) > 1 and cut.pieces <= _MOST_PIECES_PER_USE * len(members):
            replaced |= dict.fromkeys(members.values())
            replaced[next(iter(members.values()))] = _cutting(cut, members)
    return replaced


def _cutting(cut: _Cut, members: dict[int, Call]) -> Call:
    op, sizes = (aten.unbind.int, ()) if cut.width is None else (aten.split.Tensor, (cut.width,))
    results = [members[k].values[0] if k in members else None for k in range(cut.pieces)]
    first, args = next(iter(members.values())), (cut.whole, *sizes, cut.axis)
    return dataclasses.replace(first, op=op, args=args, results=results, is_single=False)


def _views_behind(value: Value) -> Iterator[Value]:
    while value.call is not None and value.call.is_view:
        yield value
        value = value.call.operands[0]
