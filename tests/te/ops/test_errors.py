"""What operators say about wrong arguments, and how they meet other kinds of array."""

import re

import pytest

import te
from te import ops


def tensor(*shape, dtype="float32", name="x"):
    return te.placeholder(shape, dtype, name)


n = te.var("n")
x, v, w = tensor(2, 3), tensor(4, name="v"), tensor(4, 3, 3, 3, name="w")
image, ids = tensor(1, 3, 5, 5, name="image"), tensor(4, dtype="int32", name="ids")
scores = tensor(1, 2, 1)

VALUE_ERRORS = {
    "x has shape (2, 3), so axis 2 is out of range. Use one from -2 to 1": lambda: ops.sum(x, 2),
    "names an axis of x twice": lambda: ops.flip(x, (0, -2)),
    "depends on the data": lambda: ops.zeros_like(ops.flatnonzero(x)),
    "cannot be 'cuda'. Use one of: 'cpu'": lambda: ops.device_copy(x, "cpu", "cuda"),
    "device of on_device cannot be 'gpu'": lambda: ops.on_device(x, "gpu"),
    "Cannot reshape x (2, 3), of 6 elements, to (4, -1)": lambda: ops.reshape(x, (4, -1)),
    "of 6 elements, to (4,)": lambda: ops.reshape_like(x, v),
    "only one size may be -1": lambda: ops.reshape(x, (-1, -1)),
    "use more axes than x (2, 3) has": lambda: ops.reshape(x, (0, -3)),
    "-4 must be followed by two sizes": lambda: ops.reshape(x, (-4, 2)),
    "must be at least -4, but is -5": lambda: ops.reshape(x, -5),
    "Use -1 for a size that only the call can settle": lambda: ops.reshape(tensor(n), (n // 2, 2)),
    "Cannot squeeze axis 0 of x": lambda: ops.squeeze(x, 0),
    "must name each axis of x (2, 3) once": lambda: ops.transpose(x, [0]),
    "roll got 2 shifts for 3 axes": lambda: ops.roll(x, (1, 2), (0, 1, 0)),
    "Cannot broadcast x (2, 3) to (3, 3)": lambda: ops.broadcast_to(x, (3, 3)),
    "Cannot broadcast v (4,) to (2, 3)": lambda: ops.collapse_sum_like(x, v),
    "concatenate takes a list of one or more tensors": lambda: ops.concatenate(x),
    "To join x, a tensor must have shape (2, 3), but v is (4,)": lambda: ops.concatenate([x, v]),
    "To stack on x, a tensor must have shape (2, 3)": lambda: ops.stack([x, v]),
    "'NC4h' is not a layout": lambda: ops.layout_transform(x, "NC", "NC4h"),
    "lacks the 4 axes of NCHW": lambda: ops.layout_transform(x, "NCHW", "NHWC"),
    "must have the same capitals": lambda: ops.layout_transform(x, "NC", "NH"),
    "does not divide into the blocks of 2": lambda: ops.layout_transform(x, "NC", "NC2c"),
    "in layout C4c must have shape (2, 4)": lambda: ops.layout_transform(x, "C4c", "C"),
    "got 2 slices for the axes [0]": lambda: ops.strided_slice(x, [0, 0], [1, 1], axes=[0]),
    "stride for axis 0 of x cannot be 0": lambda: ops.strided_slice(x, 0, 1, 0),
    "Cannot slice x (2, 3) like v (4,)": lambda: ops.slice_like(x, v),
    "does not divide into 2 equal parts": lambda: ops.split(x, 2, 1),
    "sections of split must be at least 1, but is 0": lambda: ops.split(x, 0),
    "must have as many axes as x (2, 3)": lambda: ops.take_along_axis(x, ids),
    "ids of x (2, 3) must have shape (2,)": lambda: ops.segment_sum(x, ids, 3),
    "or a pair for each axis of x (2, 3)": lambda: ops.pad(x, (1, 2, 3)),
    "width of pad must be at least 0": lambda: ops.pad(x, -1),
    "only mode='constant' can pad it": lambda: ops.pad(tensor(0), 1, "edge"),
    "Cannot take the top 5 along axis 0 of v": lambda: ops.topk(v, 5),
    "q of percentile must be from 0 to 100, but is 101": lambda: ops.percentile(x, 101),
    "matmul pairs axis 1 of x (2, 3) with axis 0 of v (4,)": lambda: ops.matmul(x, v),
    "matmul takes no scalars": lambda: ops.matmul(x, 2),
    "matmul pairs axis 0 of x (1,)": lambda: ops.matmul(tensor(1), v),
    "einsum pairs axis 0 of x (1, 3)": lambda: ops.einsum("ii", tensor(1, 3)),
    "'i-j' is not an einsum formula": lambda: ops.einsum("i-j", x),
    "takes 2 operands, not 1": lambda: ops.einsum("i,j", v),
    "'ijk...' does not fit the axes of x": lambda: ops.einsum("ijk...", x),
    "must use letters of its inputs, each once": lambda: ops.einsum("ij->k", x),
    "two lists of as many axes": lambda: ops.tensordot(x, x, ([0], [0, 1])),
    "label_smoothing of cross_entropy must be a number from 0 to 1": lambda: ops.cross_entropy(
        x, x, label_smoothing=2
    ),
    "target of class indices must have shape (2,)": lambda: ops.cross_entropy(x, ids),
    "rate of dropout must be a number from 0 to 1": lambda: ops.dropout(x, 2),
    "seed of dropout must have shape (1,)": lambda: ops.dropout(x, 0.5, ids),
    "both running_mean and running_var, or neither": lambda: ops.batch_norm(x, tensor(3)),
    "weight of layer_norm must have shape (3,)": lambda: ops.layer_norm(x, 3, v),
    "To normalise over (4,), a tensor must have shape (2, 4)": lambda: ops.layer_norm(x, 4),
    "input of conv2d must have axes (N, C, H, W), but x is (2, 3)": lambda: ops.conv2d(x, w),
    "has 5 channels in layout NHWC, but w": lambda: ops.conv2d(image, w, layout="NHWC"),
    "do not divide into 3 groups": lambda: ops.conv2d(image, tensor(4, 1, 1, 1), groups=3),
    "window of conv2d spans 7, but image": lambda: ops.conv2d(image, w, dilation=3),
    "must be one value or (height, width)": lambda: ops.conv2d(image, w, stride=(1, 1, 1)),
    "or (top, left, bottom, right)": lambda: ops.conv2d(image, w, padding=(1, 1, 1)),
    "crops x to": lambda: ops.conv2d_transpose(tensor(1, 4, 1, 1), w, padding=2),
    "cannot pair tiles of 8 with filters of 3": lambda: ops.conv2d_winograd_weight_transform(w, 8),
    "needs square filters": lambda: ops.conv2d_winograd_weight_transform(tensor(1, 1, 3, 2)),
    "holds a whole window": lambda: ops.max_pool2d(image, 2, padding=2),
    "Cannot resize the empty axis 3": lambda: ops.resize(tensor(1, 1, 2, 0), 2),
    "scale of upsampling must be a positive number": lambda: ops.upsampling(image, 0),
    "on a grid of (batch, rows, columns, 2)": lambda: ops.grid_sample(image, image),
    "Anchors need positive sizes and ratios": lambda: ops.multibox_prior(image, ratios=[0]),
    "takes 4 variances": lambda: ops.multibox_transform_loc(
        scores, tensor(1, 4), tensor(1, 1, 4), variances=[1]
    ),
    "rows of nms must have shape (1, 2, 6)": lambda: ops.nms(scores),
    "silu cannot work in place": lambda: ops.silu(x, inplace=True),
    "glu halves axis 1 of x (2, 3), whose size is odd": lambda: ops.glu(x),
    "channels of image (1, 3, 5, 5) do not divide into 2": lambda: ops.group_norm(image, 2),
    "padding of conv1d must be one width or (left, right)": lambda: ops.conv1d(
        x, tensor(1, 2, 1), padding=[1] * 3
    ),
    "takes either a size or a scale_factor": lambda: ops.interpolate(image),
    "a key must have shape (1, 3, 5, 3)": lambda: ops.scaled_dot_product_attention(x, image, image),
    "padding_idx -3 is no row of x": lambda: ops.embedding(ids, x, -3),
    "A named p of norm cannot be 'nuc'": lambda: ops.norm(x, "nuc"),
    "in steps of 0 has no end": lambda: ops.arange(0, 3, 0),
    "Pass its sum as output_size=": lambda: ops.repeat_interleave(v, ids),
    "must have the rank of x (2, 3)": lambda: ops.scatter_add(x, 0, ids, v),
    "inv takes square matrices, but x is (2, 3)": lambda: ops.inv(x),
    "solve needs 5 rows to match image": lambda: ops.solve(image, x),
    "Cannot broadcast the batch of w (4, 3) and": lambda: ops.solve(w, tensor(2, 3, 1)),
}
TYPE_ERRORS = {
    "takes unbiased or correction, but not both": lambda: ops.var(x, 0, True, correction=0),
    "The p of cdist must be a fixed number": lambda: ops.cdist(x, x, tensor()),
    "must be the only index of index_put": lambda: ops.index_put(x, (None, v > 0), 0),
    "The x of relu must be a tensor, an array or a number, but is None": lambda: ops.relu(None),
    "not a list of them. Join with ops.stack": lambda: ops.sum([x, x]),
    "An axis of x must be a fixed integer, but is 1.0": lambda: ops.softmax(x, 1.0),
    "indices of take must be integers, but v is float32": lambda: ops.take(x, v),
    "second argument of layer_norm is a shape": lambda: ops.layer_norm(x, v),
}


@pytest.mark.parametrize("message", [*VALUE_ERRORS, *TYPE_ERRORS])
def test_message(message):
    kind = ValueError if message in VALUE_ERRORS else TypeError
    with pytest.raises(kind, match=re.escape(message)):
        (VALUE_ERRORS | TYPE_ERRORS)[message]()


def test_a_fill_value_must_fit():
    with pytest.raises(OverflowError, match="300 does not fit in int8"):
        ops.full(2, 300, "int8")


def test_every_operator_can_be_intercepted():
    class Other:
        def __te_function__(self, function, args, kwargs):
            return function

    assert len(ops.__all__) > 200
    for name in ops.__all__:
        function = getattr(ops, name)
        assert function([Other()]) is function
        assert function.__name__ == name
        assert function.__doc__
