"""Anchor boxes, their decoding, and suppression, on worked examples."""

import numpy as np
import pytest

from te import ops
from tests.te.ops.harness import assert_close, gradient, like_numpy, run

# The first two overlap by 0.6, as do the second and third. The first and third overlap by 1/3.
ROWS = np.array(
    [
        [0, 0.8, 1, 0, 5, 1],
        [0, 0.9, 0, 0, 4, 1],
        [0, 0.7, 2, 0, 6, 1],
        [1, 0.6, 0, 0, 4, 1],
        [-1, 1.0, 0, 0, 4, 1],
    ]
)[None]


def test_anchors():
    expected = np.array(
        [
            [[x - w, 0.5 - h, x + w, 0.5 + h] for w, h in ((0.25, 0.5), (0.125, 0.25), (0.5, 0.25))]
            for x in (0.25, 0.75)
        ]
    ).reshape(1, 6, 4)
    x, options = np.zeros((3, 4, 1, 2)), {"sizes": (1, 0.5), "ratios": (1, 4)}
    like_numpy(lambda x: ops.multibox_prior(x, **options), lambda _: expected, x)
    assert_close(run(lambda x: ops.multibox_prior(x, **options, clip=True), x), expected.clip(0, 1))
    assert not gradient(ops.multibox_prior, x).any()
    moved = run(lambda x: ops.multibox_prior(x, 1, 1, (2, 3), (1, 0)), x)
    assert_close(moved[0, 1], [2.75, 1.5, 3.25, 2.5])


def test_decoding():
    scores = np.array([[[0.5, 0.99], [0.2, 0.005], [0.3, 0.005]]])
    offsets = np.array([[5, 0, 5 * np.log(4), 0, 1, 1, 1, 1]])
    anchors = np.array([[[0.2, 0.2, 0.6, 0.4], [0, 0, 1, 1]]])
    rows = np.array([[[1, 0.3, 0, 0.2, 1, 0.4], [-1] * 6]])
    like_numpy(
        ops.multibox_transform_loc, lambda *_: rows, scores, offsets, anchors, symbolic=False
    )
    unclipped = run(lambda *xs: ops.multibox_transform_loc(*xs, False), scores, offsets, anchors)
    assert_close(unclipped[0, 0], [1, 0.3, -0.2, 0.2, 1.4, 0.4])
    by_score = gradient(ops.multibox_transform_loc, scores, offsets, anchors)
    assert by_score.tolist() == [[[0, 0], [0, 0], [1, 0]]]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 2, 3]),
        ({"iou_threshold": 0.6}, [1, 0, 2, 3]),
        ({"iou_threshold": 0.3}, [1, 3]),
        ({"force_suppress": True}, [1, 2]),
        ({"top_k": 3}, [1, 2]),
        ({"score_threshold": 0.7}, [1, 2]),
        ({"valid_count": np.array([1])}, [0]),
    ],
)
def test_suppression_is_greedy(options, kept):
    mask = np.broadcast_to(np.isin(range(5), kept)[:, None], ROWS.shape)
    in_place, first = np.where(mask, ROWS, -1), np.full_like(ROWS, -1)
    first[0, : len(kept)] = ROWS[0, kept]
    for sort, expected in ((False, in_place), (True, first)):

        def function(rows, sort=sort):
            return ops.nms(rows, **options, sort=sort)

        like_numpy(function, lambda _, expected=expected: expected, ROWS, symbolic=(5,))
        assert_close(gradient(function, ROWS), mask * 1.0)


def test_each_image_is_suppressed_alone():
    rows = np.concatenate([ROWS, ROWS[:, ::-1]]).astype("float16")
    result = run(ops.nms, rows)
    assert_close(result[1], result[0, ::-1])
    assert run(ops.nms, rows[:, :0]).shape == (2, 0, 6)
