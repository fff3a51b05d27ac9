"""Read and write the neighbouring elements of each lane together, as the fields of a record.

    x[p[i + lane], 0], x[p[i + lane], 1], x[p[i + lane], 2]
become the columns of
    fields(x[p[i + lane], 0], x[p[i + lane], 1], x[p[i + lane], 2])

A record then costs about as much as one of its fields did.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from lowering.ir.loops import lane_of
from lowering.ir.places import Place, place_of, split_load
from te.core.nodes import Node, make, rewrite, walk, with_args
from te.index.polynomial import Poly

MAX_FIELDS = 4

Access = TypeVar("Access")


def records(accesses: Iterable[tuple[Access, Place, Hashable]]) -> Iterator[list[Access]]:
    """Runs of accesses that are one element apart in every lane, and have equal keys."""
    groups: dict[tuple[int, Hashable], dict[int, Access]] = {}
    for access, place, key in accesses:
        stride = place.stride.data if place.stride and place.stride.op == "const" else MAX_FIELDS
        if (place.stride or place.offsets) and stride > 1:
            start = Poly.of(place.start)
            lanes = key, start - start.offset, place.stride, place.offsets
            groups.setdefault((min(stride, MAX_FIELDS), lanes), {})[start.offset] = access
    for (most, _), group in groups.items():
        while group:
            first, run = min(group), list[Access]()
            while first + len(run) in group and len(run) < most:
                run.append(group.pop(first + len(run)))
            if len(run) > 1:
                yield run


def load_records(roots: Sequence[Node]) -> list[Node]:
    def accesses() -> Iterator[tuple[Node, Place, Hashable]]:
        for node in walk(roots, lambda node: node.op != "rows"):
            if node.op in ("load", "load_if") and node.dtype == node.data.dtype != "bool":
                condition, index = split_load(node)
                if any(map(lane_of, index)):
                    yield node, place_of(node.data, index), (id(node.data), condition)

    runs = {field: run for run in records(accesses()) for field in run}
    fields: dict[Node, Node] = {}

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old not in runs:
            return with_args(old, args)
        run = runs[old]
        if run[0] not in fields:  # an index may itself be a field
            loads = [with_args(field, tuple(rewrite(field.args, rule))) for field in run]
            fields[run[0]] = make("fields", tuple(loads), old.dtype)
        return make("column", (fields[run[0]],), old.dtype, run.index(old))

    return rewrite(roots, rule) if runs else list(roots)
