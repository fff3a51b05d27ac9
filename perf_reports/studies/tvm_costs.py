"""Gradient costs beside TVM's. `python -m perf_reports.studies.tvm_costs` prints tvm_costs.md."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import autodiff
import lowering
import te
from perf_reports.studies.tvm_cases import SIZES, Counts, Published, published
from te.ir.sizes import shape_value


class Comparison(NamedTuple):
    name: str
    ours: Counts
    theirs: Counts
    overhead: float  # under an arbitrary head, over the forward cost plus the size of the inputs

    @property
    def ratios(self) -> list[float]:
        return [max(a, 1) / max(b, 1) for a, b in zip(self.ours, self.theirs, strict=True)]


def _counts(tensors: Sequence[te.Tensor]) -> Counts:
    iterations, multiplications, memory = lowering.estimate_performance(tensors, SIZES)
    return int(iterations), int(multiplications), int(memory)


def compare(case: Published) -> Comparison:
    name, output, inputs, theirs = case
    heads = te.compute(output.shape, lambda *index: 1.0), te.placeholder(output.shape)
    ours, general = (_counts(autodiff.differentiate(output, inputs, head)) for head in heads)
    size = sum(math.prod(shape_value(tensor, SIZES)) for tensor in inputs)
    return Comparison(name, ours, theirs, sum(general[:2]) / (sum(_counts([output])[:2]) + size))


def geometric_means(rows: Sequence[Comparison]) -> list[float]:
    columns = zip(*(row.ratios for row in rows), strict=True)
    return [statistics.geometric_mean(column) for column in columns]


def _table_row(row: Comparison) -> str:
    pairs = (f"{ours} / {theirs}" for ours, theirs in zip(row.ours, row.theirs, strict=True))
    return f"| {row.name} | {' | '.join(pairs)} | {row.overhead:.1f} |"


def report(rows: Sequence[Comparison]) -> str:
    iterations, multiplications, memory = geometric_means(rows)
    worst = [max(row.ratios) for row in rows]
    table = "\n".join(map(_table_row, rows))
    return f"""\
# Gradient cost beside TVM

Of {len(rows)} operators, {sum(ratio <= 1 for ratio in worst)} have a gradient at or below TVM's \
published figure in all three counts, and the worst count is {max(worst):.2f}x TVM's.
The geometric means are {iterations:.2f}x in iterations, {multiplications:.2f}x in \
multiplications and {memory:.2f}x in memory.

Two caveats:

- TVM's figures are for an all-ones head, which folds away and flatters both sides. The last column
  takes an arbitrary head: it is the gradient's iterations and multiplications over those of the
  forward pass plus the size of the inputs. Its worst is {max(row.overhead for row in rows):.1f}x.
- TVM counts a repeated subexpression each time it appears, and tegrad counts it once. TVM also
  counts the multiplications and divisions in indices, and tegrad does not.

TVM's figures are those pinned in `tests/python/unittest/test_pass_autodiff.py` of
github.com/sgrechanik-h/tvm, commit 8cad2d1. tegrad's are `lowering.estimate_performance` of the
gradient's stages. Each cell is tegrad / TVM. Made by `python -m perf_reports.studies.tvm_costs`.

| Operator | Iterations | Multiplications | Memory | Any head, over forward |
|---|--:|--:|--:|--:|
{table}"""


if __name__ == "__main__":
    print(report([compare(case) for case in published()]))
