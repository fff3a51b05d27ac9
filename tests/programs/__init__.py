"""Seeded random te programs, which between them reach every kind of stage and index.

Every index stays in range, values stay near 1, and whatever jumps (a comparison, `floor`, `argmax`)
looks only at inputs and integers. So two correct implementations agree to rounding error.
"""

from typing import NamedTuple

import numpy as np

import te
from te.ir.graph import checks_of, sizes_of, stages_of
from tests.programs.extremes import Extremes
from tests.programs.indices import SCALES
from tests.programs.loops import Loops
from tests.programs.stages import Stages

__all__ = ["SCALES", "Program", "random_program"]


class Program(NamedTuple):
    outputs: list[te.Tensor]
    placeholders: list[te.Tensor]
    arrays: list[np.ndarray]  # one for each placeholder
    sizes: dict[str, int]  # of every symbolic size

    @property
    def feed(self):
        return dict(zip(self.placeholders, self.arrays, strict=True))

    def evaluate(self):
        return te.evaluate(self.outputs, self.feed, self.sizes)

    def __str__(self):
        return f"{te.pretty(self.outputs)}\noutputs {self.outputs} at {self.sizes}"


def random_program(
    seed,
    *,
    dtype="float64",
    smooth=False,
    scale="small",
    symbolic=None,
    ties=False,
    stages=None,
    extremes=False,
    loops=False,
):
    """The program numbered `seed`.

    dtype     of its floats.
    smooth    Finite differences apply: every output is a float, and there is no stop_gradient and
              no rounding to another dtype. Kinks remain, but random inputs almost never meet one.
    scale     a key of SCALES: "tiny" (0 to 3), "small" (0 to 9), "edges" (0, 1, and around 8 and
              16) or "large" (up to 70).
    symbolic  whether sizes are `te.var`s. By default they are in a third of the programs.
    ties      Inputs are multiples of 1/4, so that maxima tie and products meet zeros.
    stages    how many constructs to chain. By default, one to four.
    extremes  Also large values compared with their own reductions, and NaN and infinity in
              elements that are discarded.
    loops     Each construct is a loop, of any form, with readers of its history.
    """
    builder = (Extremes if extremes else Loops if loops else Stages)(
        seed, dtype, smooth, scale, symbolic, ties
    )
    made = []
    for _ in range(stages or builder.pick(1, 1, 2, 2, 3, 4)):
        made += builder.stage()
    outputs = [t for t in made if t not in builder.consumed or builder.chance(0.15)]
    outputs = [t for t in outputs if not smooth or t.dtype == dtype]
    placeholders = list(builder.arrays)
    names = sizes_of([*stages_of(outputs), *checks_of(outputs)], outputs + placeholders)
    sizes = {name: builder.sizes[name] for name in names}
    return Program(outputs, placeholders, list(builder.arrays.values()), sizes)
