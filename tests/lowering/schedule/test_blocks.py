"""Scatters through a reshape: each step of the merged axis has a block of the tensor to itself."""

import pytest

import te
from lowering.pipeline import lower_for
from lowering.schedule.fusion.legality import FusionGroup, Slicing, cuts_of
from lowering.schedule.precision.crowding import Crowding
from te import ops
from te.core.nodes import FALSE, TRUE, const, variable
from te.index.polynomial import Poly
from te.index.simplify import normal
from te.ir.stages import Nest, Write
from te.transforms.heuristics import estimated_size
from tests.lowering.harness import AVX2, EAGER, call_on_normals, with_gradients


def fused_attention(batch, length, heads, width):
    """As a transformer writes it, with one product for the queries, keys and values."""
    x = te.placeholder((batch * length, 64), name="x")
    w = te.placeholder((64, 3 * heads * width), name="w")
    parts = ops.reshape(x @ w * 0.1, (batch, length, 3, heads, width))
    q, k, v = (ops.transpose(parts[:, :, n], (0, 2, 1, 3)) for n in range(3))
    return with_gradients([ops.scaled_dot_product_attention(q, k, v, is_causal=True)], [x, w])


@pytest.mark.parametrize(
    ("shape", "target"),
    [((3, 21, 2, 5), EAGER[0]), ((5, 40, 3, 8), EAGER[1]), ((2, 200, 4, 16), AVX2)],
)
def test_fused_attention_agrees_with_the_interpreter(shape, target):
    call_on_normals(*fused_attention(*shape)).check_on(target)


def test_the_gradient_of_fused_attention_is_neither_copied_nor_widened():
    scratch = lower_for(AVX2, *fused_attention(16, 256, 8, 32)).scratch
    large = [t for t in scratch if t.shape[-1:] == (3 * 8 * 32,) and t.shape[-2] >= 16 * 256]
    assert {(t.dtype, estimated_size(t)) for t in large} == {("float32", 16 * 256 * 3 * 8 * 32)}


b, j, k = variable("b", 0, 6), variable("j", 0, 8), variable("k", 0, 1024)


def scatter(tensor, index):
    return Write(tensor, (b, j, k), (normal(index),), const(1, "float32"), TRUE, "sum")


def blocks(rows, *indices):
    tensor, group = te.placeholder((rows,)), FusionGroup()
    for index in indices:
        group = group.plus(cuts_of(Nest((scatter(tensor, index),)))[0])
    assert group.contended == [tensor] * (tensor not in group.blocks)
    return group.blocks.get(tensor)


def times(width):
    return Poly.of(b) * width


def test_steps_that_keep_to_their_blocks_need_no_copies():
    assert blocks(48, times(8) + j) == Slicing(0, const(8))
    assert blocks(96, times(16) + j, times(16) + j + 8) == Slicing(0, const(16))


@pytest.mark.parametrize(
    ("rows", "indices"),
    [
        (48, [times(7) + j]),
        (56, [times(8) + j, times(8) + j + 1]),
        (96, [times(8) + j, times(16) + j]),
        (88, [times(16) + j]),
        (48, [times(-8) + j + 40]),
    ],
    ids=["overlapping", "shifted", "two widths", "short last block", "reversed"],
)
def test_other_steps_are_contended(rows, indices):
    assert blocks(rows, *indices) is None


def test_only_steps_that_can_meet_count_as_additions_to_an_element():
    def has_room(index):
        return Crowding(set(), AVX2).has_room(scatter(te.placeholder((99,)), index), (), 0)

    assert has_room(times(8) + j) is TRUE
    assert has_room(Poly.of(j) * 6 + b) is TRUE
    assert has_room(times(7) + j) is FALSE
    assert has_room(times(1) + j) is FALSE
