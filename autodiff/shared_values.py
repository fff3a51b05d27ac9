"""Keep the gradient's writes from recomputing what is expensive.

A value that inner loops would repeat, or that several gathers need, is stored once. Where that
would take more memory than the stage's own tensors, as a pairwise value would, the writes that
share it stay together in one nest. So do sums that share it within their reductions, and the
writes that visit the corners of an interpolation.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from autodiff.cotangent import Cotangent
from te.core import dtypes
from te.core.nodes import Node, loads, reads_data, rewrite, walk
from te.core.reductions import Reduction
from te.index.domains import estimated_points, used_axes
from te.ir.stages import Clock, Nest, Write
from te.transforms.heuristics import estimated_size, evaluations, is_expensive, is_short, work
from te.transforms.inline import has_reduction
from te.transforms.materialise import materialise

_OPAQUE = ("var", "reduce")
_MIN_SUMMARY_TERMS = 2
_GATHER_WORK_RATIO = 1.5  # in work, against scatters: they need no zero fill and run in parallel


def _roots(write: Write) -> list[Node]:
    return [write.value, write.guard, *write.index]


def _is_outside(node: Node) -> bool:
    return node.op not in _OPAQUE


def replaced(writes: Sequence[Write], by: dict[Node, Node]) -> list[Write]:
    def stop(node: Node) -> Node | None:
        """A sum that fuses its products would round differently if it loaded them."""
        is_closed = node.op == "var" or (node.op == "reduce" and node.data.ordered)
        return by.get(node, node if is_closed else None)

    return list(Nest(tuple(writes)).map(lambda nodes: rewrite(nodes, stop=stop)).writes)


@dataclass
class SharedValues:
    """`budget` is the most elements that a stored value may have.

    One that saves whole loops of work may have as many in each step of `clocks`.
    """

    name: str
    clocks: tuple[Clock, ...]
    budget: int
    stored: list[Nest] = field(default_factory=list)

    def _is_storable(self, node: Node, axes: tuple[Node, ...], steps: int = 1) -> bool:
        # A stored index would lose the bounds that were proved for it.
        plain = dtypes.is_float(node.dtype) or has_reduction(node)
        return plain and steps * estimated_points(used_axes(axes, [node])) <= self.budget

    def _store(self, writes: Sequence[Write], chosen: dict[Node, tuple[Node, ...]]) -> list[Write]:
        by_axes: dict[tuple[Node, ...], list[Node]] = {}
        for node in walk(chosen):
            if node in chosen:
                by_axes.setdefault(tuple(used_axes(chosen[node], [node])), []).append(node)
        reads: dict[Node, Node] = {}
        for axes, nodes in sorted(by_axes.items(), key=lambda group: len(group[0])):
            values = [Write(writes[0].tensor, (), (), node) for node in nodes]
            parts = [write.value for write in replaced(values, reads)]
            if stored := materialise(parts, [self.name] * len(parts), axes, self.clocks):
                self.stored.append(stored[0])
                reads.update(zip(nodes, stored[1], strict=True))
        return replaced(writes, reads) if reads else list(writes)

    def without_repeats(self, writes: Sequence[Write]) -> list[Write]:
        """Store each expensive value that ignores some axis of its write."""
        chosen: dict[Node, tuple[Node, ...]] = {}
        by_axes: dict[tuple[Node, ...], list[Node]] = {}
        for write in writes:
            if not any(map(reads_data, write.index)):  # a scatter keeps its loops, and can hoist
                by_axes.setdefault(write.axes, []).extend(_roots(write))
        # An index that comes straight from the inputs can be counted ahead: see crowding.py.
        indices = set(walk(at for write in writes for at in write.index if reads_data(at)))
        for axes, roots in by_axes.items():

            def is_repeated(node: Node, axes: tuple[Node, ...] = axes) -> bool:
                unused = [axis for axis in axes if axis not in node.free]
                if estimated_points(unused) > 1 and is_expensive(node):
                    is_index = node in indices and not has_reduction(node)
                    return not is_index and self._is_storable(node, axes)
                return False

            frontier = walk(roots, lambda n: _is_outside(n) and not is_repeated(n))
            chosen.update((node, axes) for node in frontier if is_repeated(node))
        return self._store(writes, chosen)

    def apart(
        self, writes: Sequence[Write], gathered: Callable[[Write], Cotangent | None]
    ) -> tuple[list[Write], list[Write]]:
        """The writes that can now run alone, and those that must stay together."""
        times = tuple(clock.axis for clock in self.clocks)
        alone: list[Write] = []
        together = [] if self.clocks else _sharing_a_body(writes)
        corners = _corners(writes)
        for group, shared in _groups([write for write in writes if write not in together]):
            terms = [term for write in group if shared and (term := gathered(write))]
            if (shared and len(terms) < len(group)) or _visits(group, shared, corners):
                together += group
            elif not shared or _is_better_repeated(group, shared):
                alone += group
            elif all(
                self._is_storable(node, axes, estimated_points(times))
                for node, axes in shared.items()
            ):
                alone += self._store(group, shared)
            elif _work_apart(group, terms) <= _GATHER_WORK_RATIO * work(group, times):
                alone += group
            else:
                together += group
        loops = {(write.tensor, write.axes) for write in together}
        joining = [w for w in alone if (w.tensor, w.axes) in loops and not gathered(w)]
        return [write for write in alone if write not in joining], together + joining


def _corners(writes: Sequence[Write]) -> set[tuple[Node, ...]]:
    """The indices of scatters that land around one point, as an interpolation's do."""
    around: dict[object, set[tuple[Node, ...]]] = {}
    for write in writes:
        if point := frozenset(loads(write.index)):
            around.setdefault((write.tensor, write.axes, point), set()).add(write.index)
    return {index for indices in around.values() if len(indices) > 1 for index in indices}


def _visits(group: Sequence[Write], shared: Iterable[Node], places: set[tuple[Node, ...]]) -> bool:
    """Whether the writes go to those places, or share what they read from them."""
    return not places.isdisjoint([*(w.index for w in group), *(n.args for n in loads(shared))])


def _sharing_a_body(writes: Sequence[Write]) -> list[Write]:
    """Sums that would each repeat the same expensive values, within their own reductions."""
    if not any(has_reduction(write.value) for write in writes):
        return []
    together: list[Write] = []
    for group, shared in _groups([*filter(_is_summary, writes)], lambda node: node.op != "var"):
        nodes = walk(root for write in group for root in _roots(write)) if shared else []
        reductions = [node for node in nodes if node.op == "reduce"]
        if shared.keys().isdisjoint(walk(Reduction.of(node).value for node in reductions)):
            continue
        apart = sum(work([write]) for write in group)
        if not any(map(_is_contraction, reductions)) and apart > _GATHER_WORK_RATIO * work(group):
            together += group
    return together


def _is_summary(write: Write) -> bool:
    """Whether it adds up many terms for each element, so that a zero fill hardly counts."""
    terms = max(evaluations(_roots(write), write.axes).values())
    return terms >= _MIN_SUMMARY_TERMS * estimated_size(write.tensor)


def _is_contraction(reduction: Node) -> bool:
    """Such a sum is quick only in register tiles of its own."""
    return not is_short(reduction) and not is_expensive(Reduction.of(reduction).value)


def _work_apart(group: Sequence[Write], terms: Sequence[Cotangent]) -> float:
    return sum(
        work([Write(write.tensor, term.axes, term.axes, term.value, term.guard)])
        for write, term in zip(group, terms, strict=True)
    )


def _is_better_repeated(group: Sequence[Write], shared: Iterable[Node]) -> bool:
    """Two gathers into one tensor make one pass, which storing their values would make two."""
    pair = len(group) == 2 and group[0].tensor is group[1].tensor
    return pair and not any(map(has_reduction, shared))


def _groups(
    writes: Sequence[Write], enter: Callable[[Node], bool] = _is_outside
) -> list[tuple[list[Write], dict[Node, tuple[Node, ...]]]]:
    """Writes that are linked by expensive values, with the outermost of those values."""
    order = walk((root for write in writes for root in _roots(write)), enter)
    shared: list[Node] = []
    leader = list(range(len(writes)))

    def find(member: int) -> int:
        while leader[member] != member:
            leader[member] = leader[leader[member]]
            member = leader[member]
        return member

    users: dict[Node, set[int]] = {node: set() for node in order}
    for number, write in enumerate(writes):
        for root in _roots(write):
            users[root].add(number)
    for node in reversed(order):
        if len(users[node]) > 1 and is_expensive(node):
            shared.append(node)
            first, *others = sorted(users[node])
            for other in others:
                leader[find(other)] = find(first)
            users[node] = {first}
        if enter(node):
            for arg in node.args:
                users[arg] |= users[node]
    groups: dict[int, tuple[list[Write], dict[Node, tuple[Node, ...]]]] = {}
    for number, write in enumerate(writes):
        groups.setdefault(find(number), ([], {}))[0].append(write)
    for node in shared:
        (owner,) = users[node]
        groups[find(owner)][1][node] = writes[owner].axes
    return list(groups.values())
