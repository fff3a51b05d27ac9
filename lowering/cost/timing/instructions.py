"""The time that a body of a loop program keeps a core busy, if its data is in the nearest cache.

Each operation loads some of the core's ports, and the busiest port sets the pace. A long loop
cannot step faster than the chain of operations that updates its totals.
"""

from collections import Counter, defaultdict

from lowering.backends.c.expressions import lanes_of
from lowering.cost.indices import is_of_indices
from lowering.cost.programs.scopes import MaskedOperation, Scope, Sink
from lowering.cost.timing.machine import Machine
from lowering.cost.timing.probes import SLOW_FUNCTIONS, function_key
from lowering.ir.loops import Accumulate, For, If, Store, folds_lanes
from lowering.ir.places import Place, place_of
from lowering.statements.records import MAX_FIELDS
from te.core import dtypes
from te.core.nodes import TRUE, Node, walk
from te.core.primitives import PRIMITIVES, conjuncts
from te.index.polynomial import Poly
from te.ir.tensor import Tensor

# What the micro-benchmarks do not measure, in round figures for recent cores.
_INSTRUCTIONS_PER_CYCLE = 5  # instructions in a cycle
_OUT_OF_ORDER_INSTRUCTIONS = 128  # instructions within which a core overlaps one loop with the next
_LOOP_START_CYCLES = 2
_MISSED_BRANCH_CYCLES = 15
_FORWARDING_CYCLES = 9  # from a store to the load of what it wrote
_DIVIDING_CYCLES = 8
_CONSTANT_DIVISOR_INSTRUCTIONS = 4


class Ports:
    """The load of one run of `scope`."""

    def __init__(self, scope: Scope, machine: Machine) -> None:
        self._scope, self._machine, self._seconds = scope, machine, machine.seconds
        self._used: defaultdict[str, float] = defaultdict(float)
        self._apart = 0.0  # seconds of sequences that were timed whole, and fill the core
        self._chain = 0.0
        stores = (sink.statement for sink in scope.sinks if isinstance(sink.statement, Store))
        self._stores = Counter(store.tensor for store in stores)
        self._fixed = 0.0
        for operation in scope.operations:
            self._operation(operation)
        for sink in scope.sinks:
            self._sink(sink)
        self._masks()
        for inner in scope.inner.values():
            self._issue("scalar", 2)
            if isinstance(inner.head, For):
                self._fixed += _LOOP_START_CYCLES * self._seconds["cycle"]
            elif isinstance(inner.head, If) and self._is_unforeseeable(inner):
                self._fixed += _MISSED_BRANCH_CYCLES * self._seconds["cycle"] / 4
        self._issue("scalar", 2 * isinstance(scope.head, For))

    def seconds(self, trips: float) -> float:
        """`trips` is how many runs follow each other in the loop."""
        used, seconds = self._used, self._seconds
        vector = used["multiply"] + used["add"] + used["any"]
        instructions = vector + used["scalar"] + used["load"] + used["store"]
        arithmetic = max(
            *(used[port] * seconds[port] for port in ("multiply", "add")), vector * seconds["any"]
        )
        bounds = [
            arithmetic + self._apart,
            instructions * seconds["cycle"] / _INSTRUCTIONS_PER_CYCLE + self._apart,
            *(
                used[port] * seconds[port]
                + used[f"split {port}"] * max(seconds[f"split {port}"] - seconds[port], 0)
                for port in ("load", "store")
            ),
            used["divide"] * seconds["cycle"] * _DIVIDING_CYCLES,
            self._chain * min(trips * instructions / _OUT_OF_ORDER_INSTRUCTIONS, 1),
        ]
        return max(bounds) + self._fixed

    @staticmethod
    def _is_unforeseeable(branch: Scope) -> bool:
        acts = any(inner.sinks for inner in branch.inward())
        return acts and not is_of_indices(branch.conditions[-1])

    def _issue(self, port: str, count: float) -> None:
        self._used[port] += count

    def _masks(self) -> None:
        """A test on indices is made in its own loop, and a mask is fetched for each access."""
        scope = self._scope
        guards = [node.args[0] for node, _ in scope.operations if node.op in ("load_if", "select")]
        guards += [sink.statement.guard for sink in scope.sinks]
        guards = [guard for guard in guards if guard is not TRUE and is_of_indices(guard)]
        self._issue("any", sum(lanes_of(guard) > 1 for guard in guards))
        self._issue("scalar", sum(lanes_of(guard) == 1 for guard in guards))
        for test in {test for guard in guards for test in conjuncts(guard)}:
            if scope.axes and scope.axes[-1] in test.free:
                self._issue("scalar", 2)
                self._issue("any", 2 * (lanes_of(test) > 1))

    def _registers(self, dtype: str, lanes: int) -> float:
        size = 4 if dtype == "bool" else dtypes.ITEM_SIZE[dtype]
        return max(lanes * size / self._machine.vector_bytes, 1)

    def _whole(self, name: str, lanes: int) -> None:
        """A sequence that was timed on a full vector of float32."""
        self._apart += self._seconds[name] * lanes / (self._machine.vector_bytes / 4)

    def _operation(self, operation: MaskedOperation) -> None:
        node, lanes = operation.node, lanes_of(operation.node)
        op, registers = node.op, max(self._registers(n.dtype, lanes) for n in (node, node.args[0]))
        if op in ("load", "load_if"):
            index = node.args[op == "load_if" :]
            self._access("load", node.data, place_of(node.data, index), lanes)
        elif op == "rows":
            self._whole("transpose", lanes)
        elif folds_lanes(node):
            self._whole("fold", node.args[-1].args[1].data)
        elif op in SLOW_FUNCTIONS:
            dtype = node.dtype if node.dtype == "float64" else "float32"
            self._apart += registers * self._seconds[function_key(op, dtype, lanes > 1)]
        elif op in ("floordiv", "mod"):
            fixed = node.args[1].op == "const" and not dtypes.is_float(node.dtype)
            self._issue(
                *(("scalar", _CONSTANT_DIVISOR_INSTRUCTIONS) if fixed else ("divide", lanes))
            )
        elif op not in ("column", "fields") and not _folds_into_address(node):
            steps = PRIMITIVES[op].instructions if op in PRIMITIVES else 1
            self._issue(_port(node, lanes), registers * steps)

    def _access(self, port: str, tensor: Tensor, place: Place, lanes: int) -> None:
        stride = place.stride.data if place.stride and place.stride.op == "const" else None
        registers = self._registers(tensor.dtype, lanes)
        if lanes == 1 or (place.stride is None and place.offsets is None):
            self._issue(port, 1)
        elif stride in (1, -1):
            self._issue(port, registers)
            aligned = all(c % lanes == 0 for c in Poly.of(place.start).terms.values())
            self._issue(f"split {port}", 0 if aligned else registers)
        elif (stride == 2 or place.rotation) and port == "load":
            for each in ("load", "load", "split load", "any"):
                self._issue(each, registers)
        elif port == "store" and stride and 1 < stride <= min(self._stores[tensor], MAX_FIELDS):
            self._issue("store", registers)
            self._issue("any", stride // 2 * registers)
        else:
            self._whole("gather" if port == "load" else "strided store", lanes)

    def _sink(self, sink: Sink) -> None:
        statement, lanes = sink.statement, lanes_of(sink.lane) if sink.lane else 1
        if isinstance(statement, Accumulate):
            masked = statement.guard is not TRUE and statement.values[0].op != "fma"
            self._issue("any", masked * len(statement.totals))
            self._chain = max(self._chain, self._latency(statement))
        else:
            self._store(statement, lanes)

    def _store(self, store: Store, lanes: int) -> None:
        place = place_of(store.tensor, store.index)
        if store.combine == "set":
            self._access("store", store.tensor, place, lanes)
        elif lanes > 1 and not (place.stride and place.stride.data in (1, -1)):
            self._whole("scatter", lanes)
        else:
            self._access("load", store.tensor, place, lanes)
            self._access("store", store.tensor, place, lanes)
            self._issue("add", self._registers(store.tensor.dtype, lanes))
        if lanes_of(store.guard) > 1 and place.stride and place.stride.data in (1, -1):
            slower = max(self._seconds["masked store"] - self._seconds["store"], 0)
            self._issue("store", slower / self._seconds["store"])
        if self._is_read_back(store):
            wait = _FORWARDING_CYCLES * self._seconds["cycle"] + self._seconds["multiply latency"]
            self._chain = max(self._chain, wait)

    def _is_read_back(self, store: Store) -> bool:
        """Whether the next step waits for this one's store, as in a narrow recurrence."""
        scope = self._scope
        loops = [axis for axis in scope.axes if Poly.of(axis.args[1]).constant != 1]
        if loops and store.combine != "set":
            return all(loops[-1] not in at.free for at in store.index)
        reads = (node for node, _ in scope.operations if node.op in ("load", "load_if"))
        return any(node.data is store.tensor for node in reads)

    def _latency(self, update: Accumulate) -> float:
        waits = dict.fromkeys(update.totals, 0.0)
        for node in walk(update.values, lambda node: node.op not in ("reduce", "var")):
            if node not in waits and (earlier := [waits[a] for a in node.args if a in waits]):
                kind = "multiply" if node.op in ("mul", "fma", "max", "min") else "add"
                step = self._seconds[f"{kind} latency" if dtypes.is_float(node.dtype) else "cycle"]
                waits[node] = max(earlier) + step
        return max(waits.values())


def _port(node: Node, lanes: int) -> str:
    if not any(dtypes.is_float(part.dtype) for part in (node, *node.args)):
        return "any" if lanes > 1 else "scalar"
    if node.op in ("mul", "fma"):
        return "multiply"
    return "add" if node.op in ("add", "sub") else "any"


def _folds_into_address(node: Node) -> bool:
    """Sums of loop variables and their multiples need no instruction of their own."""
    scales = node.op == "mul" and not all(arg.free for arg in node.args)
    return is_of_indices(node) and (scales or node.op in ("add", "sub", "neg"))
