"""The minimum cut of a flow network, by Dinic's algorithm."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise

Edge = tuple[Hashable, Hashable, float]  # from, to, capacity


def source_side(edges: Iterable[Edge], source: Hashable, sink: Hashable) -> set[Hashable]:
    """The smallest set around `source`, without `sink`, whose outgoing edges weigh least."""
    room: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)
    for start, end, capacity in edges:
        room[start][end] = room[start].get(end, 0) + capacity
        room[end].setdefault(start, 0)
    while True:
        depth, queue = {source: 0}, [source]
        for vertex in queue:
            for other, capacity in room[vertex].items():
                if capacity > 0 and other not in depth:
                    depth[other] = depth[vertex] + 1
                    queue.append(other)
        if sink not in depth:
            return set(depth)
        onward = {v: [u for u in room[v] if depth.get(u) == depth[v] + 1] for v in depth}
        path = [source]
        while path:
            here = path[-1]
            if here == sink:
                steps = list(pairwise(path))
                flow = min(room[start][end] for start, end in steps)
                for start, end in steps:
                    room[start][end] -= flow
                    room[end][start] += flow
                path = [source]
            elif not onward[here]:
                path.pop()
                if path:
                    onward[path[-1]].pop()
            elif room[here][onward[here][-1]] > 0:
                path.append(onward[here][-1])
            else:
                onward[here].pop()
