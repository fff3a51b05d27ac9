"""Hold derivatives against float64 finite differences, through the NumPy interpreter."""

import numpy as np

import autodiff
import lowering
import te
from autodiff.forward import pushforward
from autodiff.reverse import pullback
from te.core.nodes import walk
from te.ir.graph import stages_of

STEPS = (1e-6, 1e-8)  # the second is for when the first crosses a kink
MOST_WORK = 6
PASSES_OF_A_FOLD = 3  # `prod` and users' reducers: prefixes, suffixes, and the gradient itself


def _companions(tensors, values, prefix, feed, rng):
    """A new placeholder like each tensor, with random values in `feed`."""
    made = [te.placeholder(t.shape, t.dtype, f"{prefix}_{t.name}") for t in tensors]
    feed.update((t, rng.uniform(-1, 1, np.shape(v))) for t, v in zip(made, values, strict=True))
    return made


def _dot(first, second):
    return sum(np.sum(a * b) for a, b in zip(first, second, strict=True))


def assert_derivatives(outputs, inputs, feed, sizes=None, order=2, forward=True, seed=0):
    """Check reverse mode up to `order`, and forward mode, under random heads and tangents."""
    feed, rng = dict(feed), np.random.default_rng(seed)
    values = te.evaluate(outputs, feed, sizes)
    heads = _companions(outputs, values, "head", feed, rng)
    tangents = _companions(inputs, [feed[x] for x in inputs], "tangent", feed, rng)
    gradients = pullback(outputs, inputs, heads)
    found = te.evaluate(gradients, feed, sizes)
    for x, gradient in zip(inputs, found, strict=True):
        assert (gradient.shape, gradient.dtype) == (np.shape(feed[x]), x.dtype)
    along = _dot(found, [feed[t] for t in tangents])
    pushed = te.evaluate(pushforward(outputs, inputs, tangents), feed, sizes) if forward else None

    def shifted(step):
        moved = {x: feed[x] + step * feed[t] for x, t in zip(inputs, tangents, strict=True)}
        return te.evaluate(outputs, feed | moved, sizes)

    def compare(step):
        slopes = [(a - b) / (2 * step) for a, b in zip(shifted(step), shifted(-step), strict=True)]
        noise = 1e-14 / step * (1 + sum(np.abs(value).max(initial=0) for value in values))
        expected = _dot(slopes, [feed[head] for head in heads])
        count = sum(value.size for value in values)
        np.testing.assert_allclose(along, expected, 1e-6, noise * (1 + count**0.5), err_msg="vjp")
        for actual, slope in zip(pushed, slopes, strict=True) if forward else ():
            np.testing.assert_allclose(actual, slope, 1e-5, 10 * noise, err_msg="jvp")

    try:
        compare(STEPS[0])
    except AssertionError:
        compare(STEPS[1])
    if order > 1:
        assert_derivatives(gradients, [*inputs, *heads], feed, sizes, order - 1, False, seed + 1)


def work_of(tensors, sizes=None):
    """Arithmetic, on indices too, plus the elements that are loaded and stored."""
    estimate = lowering.estimate_performance(tensors, sizes)
    return estimate.multiplications + estimate.additions + estimate.loads + estimate.memory


def nesting_of(outputs):
    """The deepest nesting of reductions."""
    depths = {}
    for node in walk(node for stage in stages_of(outputs) for node in stage.nodes()):
        depths[node] = max((depths[arg] for arg in node.args), default=0) + (node.op == "reduce")
    return max(depths.values(), default=0)


def overhead_of(outputs, inputs, sizes=None):
    """The gradient's work under arbitrary heads, over the forward work plus the input size."""
    heads = [te.placeholder(t.shape, t.dtype, f"head_{t.name}") for t in outputs]
    copies = [te.compute(t.shape, lambda *index: 0) for t in (*inputs, *heads)]
    size = lowering.estimate_performance(copies, sizes).memory
    return work_of(pullback(outputs, inputs, heads), sizes) / max(work_of(outputs, sizes) + size, 1)


def inputs_like(**arrays):
    """Float64 placeholders named by the keywords, then the feed. Integer arrays keep their type."""
    feed = {}
    for name, value in arrays.items():
        array = value if isinstance(value, np.ndarray) else np.asarray(value, "float64")
        feed[te.placeholder(array.shape, array.dtype, name)] = array
    return *feed, feed


def gradient_at(output, inputs, feed, head=1.0, **options):
    """The values of the gradients, under a head that is an input so that it cannot fold away."""
    g = te.placeholder(output.shape, output.dtype, "g")
    gradients = autodiff.differentiate(output, inputs, g, **options)
    shape = np.shape(te.evaluate(output, feed))
    values = te.evaluate(gradients, feed | {g: np.broadcast_to(head, shape)})
    return values[0] if isinstance(inputs, te.Tensor) else values


def pointwise(function, *tensors):
    return te.compute(tensors[0].shape, lambda *i: function(*(t[i] for t in tensors)), "y")


def reduced(reducer, x, **options):
    k = te.reduce_axis((0, x.shape[0]), "k")
    return te.compute((), lambda: reducer(x[k], axis=k, **options), "y")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-15)
