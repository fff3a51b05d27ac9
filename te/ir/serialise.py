"""Graphs of tensors as flat tables of plain values, which outlive changes to our classes.

A record refers to others by their place in a table, so depth costs no recursion. Serial numbers
are stored as ranks, and a loaded graph gets new ones in the same order.

A rule from `custom_gradient` is stored as its function, for pickle to carry or to refuse. One
that was batched also takes the graph of one slice. Where its function cannot be pickled, it is
stored as lost: the tensor computes as before, and differentiating it is an error.
"""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from te.core import dtypes
from te.core.nodes import Label, Node, make, next_serial, walk
from te.core.reductions import Combiner, Fold
from te.ir.graph import needed_by
from te.ir.routines import ROUTINES
from te.ir.rules import BatchedRule, GradientRule, ImplicitRule, TwinRule, UserRule, innermost_rule
from te.ir.stages import Check, Clock, Nest, RoutineCall, Stage, Write
from te.ir.tensor import Tensor

FORMAT = 2  # format 1 lacks only some fields, which have defaults
Tables = dict[str, Any]


@dataclass(eq=False)
class LostRule(GradientRule):
    deps: tuple[Tensor, ...]

    def pull(self, tensor: Tensor, head: Tensor, clocks: tuple[Clock, ...]) -> NoReturn:
        raise ValueError(
            f"The gradient rule of {tensor.name} was left behind when it was pickled. A kernel "
            "keeps no rules, and a recurrence only those defined at the top level of a module. "
            "Define the rule there, or differentiate first and pickle the gradient."
        )


def require_format(found: Any, expected: int, what: str) -> None:
    if found not in range(1, expected + 1):
        raise ValueError(
            f"This {what} was stored in format {found}, but this version of tegrad reads formats "
            f"up to {expected}. Load it with the version that stored it, or define it again."
        )


def _travelling(rule: GradientRule | None) -> BatchedRule | None:
    """`rule`, if it is batched and pickle can carry the function within it."""
    if not isinstance(rule, BatchedRule):
        return None
    inner = innermost_rule(rule)
    if not isinstance(inner, UserRule):
        return None if isinstance(inner, LostRule) else rule
    try:
        pickle.dumps(inner.function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return rule


def reachable(
    tensors: Iterable[Tensor], given: Iterable[Tensor] = (), functions: bool = True
) -> list[Tensor]:
    """All that `tensors` refer to, through checks and rules too, without entering `given`."""
    seen: set[Tensor | Check] = set(given)
    found = [tensor for tensor in dict.fromkeys(tensors) if tensor not in seen]
    seen.update(found)
    for tensor in found:
        checks = [check for check in tensor.checks if check not in seen]
        needs = [other for stage in tensor.stages for other in needed_by(stage, tensor)]
        needs += [other for check in checks for other in check.reads]
        needs += [other for other in (tensor.length, tensor.precise) if other is not None]
        needs += tensor.rule.deps if tensor.rule else ()
        if functions and (batched := _travelling(tensor.rule)):
            needs += [*batched.wider, *batched.wider.values()]
        if functions and isinstance(tensor.rule, ImplicitRule):
            needs += [*tensor.rule.states, *tensor.rule.images]
        found += [other for other in dict.fromkeys(needs) if other not in seen]
        seen.update(needs, checks)
    return found


def _places(items: Iterable[Any]) -> dict[Any, int]:
    return {item: place for place, item in enumerate(dict.fromkeys(items))}


class _Writer:
    def __init__(self, own: Sequence[Tensor], given: Sequence[Tensor], functions: bool) -> None:
        self.own, self.functions = set(own), functions
        self.tensors = _places([*given, *own])
        self.stages = _places(stage for tensor in own for stage in tensor.stages)
        self.checks = _places(check for tensor in own for check in tensor.checks)
        self.clocks = _places(clock for stage in self.stages for clock in stage.clocks)
        self.labels: dict[Label, int] = {}
        self.nodes: dict[Node, int] = {}
        self.node_records: list[Any] = []

    def refer(self, roots: Sequence[Node]) -> list[int]:
        for node in walk(roots, lambda node: node not in self.nodes):
            if node not in self.nodes:
                data, args = self._data(node), [self.nodes[arg] for arg in node.args]
                if self.nodes.setdefault(node, len(self.nodes)) == len(self.node_records):
                    self.node_records.append((node.op, args, node.dtype, data))
        return [self.nodes[root] for root in roots]

    def _data(self, node: Node) -> Any:
        data = node.data
        if node.op == "var":
            return self.labels.setdefault(data, len(self.labels))
        if node.op == "load":
            return self.tensors[data]
        if node.op == "reduce":
            user = data.combiner
            combiner = user and (user.name, self.refer(user.results), self.refer(user.identity))
            return data.kind, combiner, data.component, data.ordered, data.fused
        return struct.pack("<d", data) if isinstance(data, float) else data

    def tensor(self, tensor: Tensor) -> dict[str, Any]:
        data, rule = tensor.data, tensor.rule
        function = rule.function if self.functions and isinstance(rule, UserRule) else None
        return (self._own_rule(rule) if self.functions else {}) | {
            "name": tensor.name,
            "dtype": tensor.dtype,
            "extents": self.refer(tensor.extents),
            "axis_names": tensor.axis_names,
            "stages": [self.stages[stage] for stage in tensor.stages],
            "checks": [self.checks[check] for check in tensor.checks],
            "data": None if data is None else data.astype(_little(tensor.dtype)).tobytes(),
            "length": None if tensor.length is None else self.tensors[tensor.length],
            "precise": None if tensor.precise is None else self.tensors[tensor.precise],
            "rule": rule and ([self.tensors[dep] for dep in rule.deps], function),
        }

    def _own_rule(self, rule: GradientRule | None) -> dict[str, Any]:
        if isinstance(rule, ImplicitRule):
            tensors = ([self.tensors[t] for t in group] for group in (rule.states, rule.images))
            options = rule.tolerance, *self.refer([rule.max_steps])
            return {"implicit": (*tensors, *options, rule.message, rule.site, rule.size)}
        if isinstance(rule, TwinRule):
            return {"twin": True}
        batched = _travelling(rule)
        return {"batched": self._batched(batched)} if batched else {}

    def _batched(self, rule: BatchedRule) -> tuple[Any, ...]:
        wider = [(self.tensors[narrow], self.tensors[wide]) for narrow, wide in rule.wider.items()]
        return self.tensors[rule.narrow], wider, *self.refer([rule.axis]), rule.timed

    def stage(self, stage: Stage) -> dict[str, Any]:
        record: dict[str, Any] = {"clocks": [self.clocks[clock] for clock in stage.clocks]}
        if isinstance(stage, Nest):
            return record | {
                "writes": [self._write(w) for w in stage.writes if w.tensor in self.own]
            }
        parts = (stage.axes, stage.operands, stage.results, stage.parameters)
        return record | {"routine": stage.routine.name, "parts": [*map(self.refer, parts)]}

    def _write(self, write: Write) -> tuple[Any, ...]:
        parts = map(self.refer, (write.axes, write.index, (write.value, write.guard)))
        return self.tensors[write.tensor], *parts, write.combine

    def check(self, check: Check) -> tuple[Any, ...]:
        parts = map(self.refer, (check.axes, (check.guard, check.index, check.extent)))
        return *parts, check.access, check.target, check.dimension, check.site


def dump(tensors: Sequence[Tensor], given: Sequence[Tensor] = (), functions: bool = True) -> Tables:
    """The tables of `tensors`. Those in `given` are left out, for `load` to be given in turn.

    Without `functions`, every gradient rule is stored as lost.
    """
    own = reachable(tensors, given, functions)
    writer = _Writer(own, given, functions)
    tensor_records = [writer.tensor(tensor) for tensor in own]
    stage_records = [writer.stage(stage) for stage in writer.stages]
    check_records = [writer.check(check) for check in writer.checks]
    clock_axes = writer.refer([clock.axis for clock in writer.clocks])
    numbered: list[Tensor | Label | Clock] = [*own, *writer.labels, *writer.clocks]
    serials = [item.serial for item in numbered]
    rank = _places(sorted([*serials, *(n for stage in writer.stages for n in stage.position)]))
    for tensor, record in zip(own, tensor_records, strict=True):
        record["serial"] = rank[tensor.serial]
    for stage, record in zip(writer.stages, stage_records, strict=True):
        record["position"] = [rank[serial] for serial in stage.position]
    return {
        "format": FORMAT,
        "serials": len(rank),
        "labels": [(label.name, label.role, rank[label.serial]) for label in writer.labels],
        "nodes": writer.node_records,
        "clocks": [
            (axis, clock.reverse, rank[clock.serial], clock.settles)
            for axis, clock in zip(clock_axes, writer.clocks, strict=True)
        ],
        "stages": stage_records,
        "checks": check_records,
        "tensors": tensor_records,
        "roots": [writer.tensors[tensor] for tensor in tensors],
    }


class _Reader:
    def __init__(self, tables: Tables, given: Sequence[Tensor]) -> None:
        self.serials = [next_serial() for _ in range(tables["serials"])]
        self.labels = [Label(name, role, self.serials[n]) for name, role, n in tables["labels"]]
        self.own = [Tensor(record["name"], (), record["dtype"]) for record in tables["tensors"]]
        self.tensors = [*given, *self.own]
        self.nodes: list[Node] = []
        for op, args, dtype, data in tables["nodes"]:
            self.nodes.append(make(op, self.at(args), dtype, self._data(op, dtype, data)))
        self.clocks = [
            Clock(self.nodes[axis], reverse, any(settles), self.serials[serial])
            for axis, reverse, serial, *settles in tables["clocks"]
        ]
        self.stages = [self._stage(record) for record in tables["stages"]]
        self.checks = [
            Check(self.at(axes), *self.at(parts), *texts)  # type: ignore[arg-type]
            for axes, parts, *texts in tables["checks"]
        ]

    def at(self, places: Sequence[int]) -> tuple[Node, ...]:
        return tuple([self.nodes[place] for place in places])

    def _data(self, op: str, dtype: str, data: Any) -> Any:
        if op == "var":
            return self.labels[data]
        if op == "load":
            return self.tensors[data]
        if op == "reduce":
            kind, user, *options = data
            return Fold(kind, user and Combiner(user[0], *map(self.at, user[1:])), *options)
        return struct.unpack("<d", data)[0] if op == "const" and dtypes.is_float(dtype) else data

    def _stage(self, record: dict[str, Any]) -> Stage:
        stage: Stage
        if "writes" in record:
            stage = Nest(tuple(self._write(*write) for write in record["writes"]))
        else:
            stage = RoutineCall(ROUTINES[record["routine"]], *map(self.at, record["parts"]))
        clocks = tuple(self.clocks[place] for place in record["clocks"])
        position = tuple(self.serials[rank] for rank in record["position"])
        return replace(stage, clocks=clocks, position=position)

    def _write(self, tensor: int, axes: Any, index: Any, parts: Any, combine: str) -> Write:
        value, guard = self.at(parts)
        return Write(self.tensors[tensor], self.at(axes), self.at(index), value, guard, combine)

    def fill(self, tensor: Tensor, record: dict[str, Any]) -> None:
        tensor.extents, tensor.axis_names = self.at(record["extents"]), tuple(record["axis_names"])
        tensor.serial = self.serials[record["serial"]]
        tensor.stages = tuple(self.stages[place] for place in record["stages"])
        tensor.checks = tuple(self.checks[place] for place in record["checks"])
        if record["data"] is not None:
            stored = np.frombuffer(record["data"], _little(tensor.dtype))
            tensor.data = stored.reshape(tensor.shape).astype(tensor.dtype)
            tensor.data.flags.writeable = False
        if record["length"] is not None:
            tensor.length = self.tensors[record["length"]]
        if record.get("precise") is not None:
            tensor.weaken(self.tensors[record["precise"]])
        if record["rule"] is not None:
            places, function = record["rule"]
            deps = tuple(self.tensors[place] for place in places)
            tensor.rule = LostRule(deps) if function is None else UserRule(deps, function)
            if "twin" in record:
                tensor.rule = TwinRule(deps)
            if "implicit" in record:
                *groups, tolerance, steps, message, site, size = record["implicit"]
                states, images = (tuple(self.tensors[k] for k in group) for group in groups)
                options = tolerance, self.nodes[steps], message, site, size
                tensor.rule = ImplicitRule(deps, states, images, *options)
            if "batched" in record:
                narrow, pairs, axis, timed = record["batched"]
                wider = {self.tensors[old]: self.tensors[new] for old, new in pairs}
                tensor.rule = BatchedRule(
                    deps, self.tensors[narrow], wider, self.nodes[axis], timed
                )


def load(tables: Tables, given: Sequence[Tensor] = ()) -> list[Tensor]:
    require_format(tables["format"], FORMAT, "graph")
    reader = _Reader(tables, given)
    for tensor, record in zip(reader.own, tables["tensors"], strict=True):
        reader.fill(tensor, record)
    return [reader.tensors[place] for place in tables["roots"]]


def load_one(tables: Tables, given: Sequence[Tensor] = ()) -> Tensor:
    return load(tables, given)[0]


def with_placeholders(tensors: Sequence[Tensor]) -> tuple[Tables, list[Tensor]]:
    """Placeholders go through pickle itself, so tensors that are pickled together share them."""
    inputs = [
        t for t in reachable(tensors) if t.is_placeholder and all(t is not u for u in tensors)
    ]
    inputs.sort(key=lambda t: t.serial)
    return dump(tensors, inputs), inputs


def reduce_tensor(tensor: Tensor) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    return load_one, with_placeholders([tensor])


def _little(dtype: str) -> np.dtype[Any]:
    return np.dtype(dtype).newbyteorder("<")
