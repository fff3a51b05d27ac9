"""A packed result is copied out over just the elements that its nest writes."""

import pytest

import te
from lowering.schedule.nest.pack import window_of, written_part
from lowering.schedule.utils.loop_transforms import split_by_stride
from lowering.target import Target
from te.core.nodes import TRUE, ZERO, const, load, variable
from te.core.primitives import apply, cast
from te.index.polynomial import Poly
from te.index.simplify import normal, remainder
from te.ir.stages import Nest, Write
from tests.lowering.harness import call_on_normals, reverse_tiles

y, p = te.placeholder((37, 16), name="y"), te.placeholder((16,), "int64", "p")
tile, i, j = variable("tile", 0, 2), variable("i", 0, 37), variable("j", 0, 8)
column = normal(Poly.of(tile) * 8 + j)
thirds = cast(normal(remainder(Poly.of(j), 3)), "float32")


def spans(index, axes=(i, j), guard=TRUE, combine="set", value=thirds):
    nest = Nest((Write(y, axes, index, value, guard, combine),))
    (split,) = split_by_stride(nest).writes
    window = written_part(window_of(y, [split.index], combine, [tile]), nest, [tile])
    return window and [span.data for span in window.spans]


def test_phases_that_do_not_divide_a_tile_stay_out_of_the_next():
    assert spans((i, column)) == [37, 8]
    assert spans((i, column), combine="sum") is None
    assert spans((i, column), combine="sum", value=const(1, "float32")) == [37, 8]


def test_part_of_a_tensor_is_not_copied_over_the_rest():
    assert spans((i, j)) == [37, 8]
    assert spans((i, ZERO), axes=(i,), value=const(1, "float32")) == [37, 1]


@pytest.mark.parametrize(
    ("index", "guard"),
    [
        ((i, column), apply("lt", i, j)),
        ((i, normal(Poly.of(j) * 2)), TRUE),
        ((i, load(p, [j])), TRUE),
        ((j, j), TRUE),
    ],
    ids=["guarded", "strided", "scattered", "diagonal"],
)
def test_a_write_that_leaves_gaps_is_not_packed(index, guard):
    assert spans(index, guard=guard) is None


def test_threads_keep_to_their_own_columns(monkeypatch):
    reverse_tiles(monkeypatch)
    a, w, b = (te.placeholder(shape) for shape in [(1024, 256), (3, 1024, 64), (64, 256)])
    k, r = te.reduce_axis((0, 64)), te.reduce_axis((0, 1024))
    z = te.compute(
        (256, 1024),
        lambda i, j: te.sin(a[j, i] * (j % 3)) + te.sum(w[j % 3, j, k] * b[k, i], axis=k),
    )
    outputs = [z, te.compute((256,), lambda i: te.max(z[i, r], axis=r))]
    call_on_normals(outputs, [a, w, b]).check_on(Target(64, 32, 2, l2_bytes=1 << 20))
