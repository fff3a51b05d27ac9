"""The speed-ups over the fastest peer, summed up by group and over all workloads."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from perf_reports.benchmark.race import RaceRow
from perf_reports.benchmark.systems import SYSTEMS

ALL = "all"


class Summary(NamedTuple):
    """There is no mean or least if a workload has no ratio: leaving it out would flatter."""

    workloads: int
    geometric_mean: float | None
    least: float | None
    losses: dict[str, float]
    without_ratio: list[str]


def raced_routes(systems: Sequence[str]) -> list[str]:
    """tegrad's systems, if there is a peer to set them against. The first is the headline."""
    own = [name for name, system in SYSTEMS.items() if name in systems and not system.is_peer]
    return own if len(own) < len(systems) else []


def summaries(rows: Sequence[RaceRow], system: str) -> dict[str, Summary]:
    groups: dict[str, list[RaceRow]] = {}
    for row in rows:
        groups.setdefault(row.group, []).append(row)
    return {group: _summary(own, system) for group, own in {**groups, ALL: rows}.items()}


def ratio_text(ratio: float | None) -> str:
    """A loss is never rounded up to 1.00."""
    return "-" if ratio is None else f"{min(ratio, 0.99) if ratio < 1 else ratio:.2f}"


def _summary(rows: Sequence[RaceRow], system: str) -> Summary:
    ratios = {row.name: ratio for row in rows if (ratio := row.ratio(system))}
    missing = [row.name for row in rows if row.name not in ratios]
    return Summary(
        len(rows),
        None if missing else statistics.geometric_mean(ratios.values()),
        None if missing else min(ratios.values()),
        {name: ratio for name, ratio in ratios.items() if ratio < 1},
        missing,
    )
