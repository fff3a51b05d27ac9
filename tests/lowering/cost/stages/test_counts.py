"""What estimates of tensors count."""

import numpy as np
import pytest
import sympy

import lowering
import te
from lowering import estimate_performance
from te.frontend.routines import call_routine

n, m = te.var("n"), te.var("m")
N, M = sympy.symbols("n m")


def exactly(what, sizes=None):
    estimate = estimate_performance(what, sizes)
    assert estimate.exact
    return estimate.as_tuple()


def at_most(what, sizes=None):
    estimate = estimate_performance(what, sizes)
    assert not estimate.exact
    return estimate.as_tuple()


def axis(lo, hi):
    return te.reduce_axis((lo, hi))


def matmul(rows, inner, columns):
    a, b, k = te.placeholder((rows, inner)), te.placeholder((inner, columns)), axis(0, inner)
    return te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


def test_exp():
    x = te.placeholder((10, 10))
    estimate = estimate_performance(te.compute(x.shape, lambda i, j: te.exp(x[i, j])))
    assert estimate.as_tuple() == (100, 100, 100)
    assert (estimate.transcendentals, estimate.additions, estimate.loads) == (100, 0, 100)
    assert (estimate.bytes_moved, estimate.peak_bytes) == (800, 400)


def test_matmul():
    estimate = estimate_performance(matmul(10, 20, 30))
    assert estimate.as_tuple() == (6000, 6000, 300)
    assert (estimate.additions, estimate.loads, estimate.bytes_moved) == (6000, 12000, 4400)
    assert estimate.arithmetic_intensity == 12000 / 4400
    assert not estimate.upper_bounds


def test_counts_do_not_wrap_around():
    assert exactly(matmul(n, n, n), {n: 10**9}) == (10**27, 10**27, 10**18)


def test_sizes_go_by_variable_or_name_and_may_be_left_open():
    y = matmul(n, m, 3)
    assert exactly(y, {n: 2, "m": np.int64(5)}) == (30, 30, 6)
    assert exactly(y, {"m": 5}) == (15 * N, 15 * N, 3 * N)
    assert exactly(y)[0].subs({"n": 2, "m": 5}) == 30


def test_inputs_and_constants_cost_nothing():
    x, table = te.placeholder((5,)), te.const(np.arange(5.0))
    assert exactly([x, table]) == exactly([]) == (0, 0, 0)
    assert exactly(te.compute((5,), lambda i: x[i] * table[i])) == (5, 5, 5)


def test_a_nest_with_no_loops_is_one_iteration():
    x = te.placeholder(())
    assert exactly(te.compute((), lambda: te.exp(x[()]))) == (1, 1, 1)


def test_shared_stages_and_subexpressions_count_once():
    x = te.placeholder((7,))
    e = te.compute((7,), lambda i: te.exp(x[i]) * te.exp(x[i]))
    a, b = te.compute((7,), lambda i: (te.sin(e[i]) + 1, te.sin(e[i]) + 2))
    assert exactly([a, b, e, a]) == (14, 21, 21)


def test_a_node_counts_in_the_outermost_loop_that_binds_it():
    x, y = te.placeholder((4,)), te.placeholder((9,))
    z = te.compute((4, 9), lambda i, j: te.exp(x[i]) * te.exp(y[j]) + te.exp(x[0]))
    assert exactly(z) == (36, 4 + 36 + 36 + 1, 36)


def test_sibling_reductions_each_count_and_their_parent_does_not():
    x, k, p = te.placeholder((4, 9)), axis(0, 9), axis(0, 5)
    y = te.compute((4,), lambda i: te.prod(x[i, k], axis=k) / te.max(x[i, p], axis=p))
    assert exactly(y) == (36 + 20, 36 + 4, 4)


def test_the_components_of_a_reducer_share_a_loop():
    pairs = te.comm_reducer(
        lambda a, b: (a[0] * b[0], a[1] + b[1]), lambda t, u: (te.const(1, t), te.const(0, u))
    )
    x, k = te.placeholder((4, 9)), axis(0, 9)
    y = te.compute((4,), lambda i: pairs((x[i, k], te.exp(x[i, k])), axis=k))
    assert exactly(y) == (36, 72, 8)


def test_an_axis_that_is_reused_inside_its_own_reduction():
    x, k, p = te.placeholder((3, 5)), axis(0, 3), axis(0, 5)

    def body():
        return te.sum(te.sum(te.sum(x[k, p], axis=k) * x[k, p], axis=p), axis=k)

    assert exactly(te.compute((), body))[1] == 15


def test_index_arithmetic_is_free():
    x = te.placeholder((4, 5))
    assert exactly(te.compute((20,), lambda i: x[i // 5, i % 5])) == (20, 0, 20)


def test_causal_attention_shows_half_the_square():
    q, d = te.placeholder((n, 8)), axis(0, 8)

    def scores(keep):
        return te.compute(
            (n, n),
            lambda i, j: te.if_then_else(keep(i, j), te.sum(q[i, d] * q[j, d], axis=d), -np.inf),
        )

    assert exactly(scores(lambda i, j: j <= i))[1] == 4 * N * (N + 1)
    assert exactly(scores(lambda i, j: j >= 0))[1] == 8 * N**2
    x, k = te.placeholder((n, n)), axis(0, n)
    mass = te.compute((n,), lambda i: te.sum(te.exp(x[i, k]), axis=k, where=k <= i))
    assert str(exactly(mass)[0]) == "n*(n + 1)/2"


def test_each_side_of_a_select_on_indices_counts_where_it_is_taken():
    x = te.placeholder((6, 7))

    def framed(i, j):
        inside = te.all(i >= 1, i < 7, j >= 1, j < 8)
        return te.if_then_else(inside, te.exp(x[i - 1, j - 1]), te.sin(i + j) * 2)

    assert exactly(te.compute((8, 9), framed)) == (72, 42 + 2 * 30, 72)


def test_a_node_on_several_paths_counts_where_any_is_taken():
    x = te.placeholder((20,))

    def body(i):
        return te.if_then_else(i < 5, te.exp(x[i]), 0) + te.if_then_else(
            i % 4 == 0, te.exp(x[i]), 1
        )

    assert estimate_performance(te.compute((20,), body)).transcendentals == 5 + 3


def test_both_sides_of_a_select_on_data_count():
    x = te.placeholder((20,))
    y = te.compute((20,), lambda i: te.if_then_else((i < 5) & (x[i] > 0), te.exp(x[i]), x[i] * 2))
    assert exactly(y) == (20, 5 + 20, 20)


def test_a_long_concatenation_is_exact():
    x = te.placeholder((300,))

    def body(i):
        value = te.const(0.0)
        for piece in reversed(range(100)):
            value = te.if_then_else(i < 3 * piece + 3, x[i] * (piece + 2), value)
        return value

    assert exactly(te.compute((300,), body)) == (300, 300, 300)


def test_a_scatter_counts_its_fill():
    x, at = te.placeholder((50,)), te.placeholder((50,), "int32")
    y = te.scatter((8,), (50,), lambda i: (at[i], 2 * x[i], i % 2 == 0))
    assert exactly(y) == (8 + 25, 25, 8)
    assert [stage.name for stage in estimate_performance(y).stages] == ["y", "y (scatter)"]


def test_a_guard_on_data_gives_a_bound():
    x = te.placeholder((50,))
    y = te.scatter((50,), (50,), lambda i: (i, te.exp(x[i]), (i < 10) & (x[i] > 0)))
    assert at_most(y) == (60, 10, 50)
    assert "memory" not in estimate_performance(y).upper_bounds


def test_bounds_read_from_a_tensor_are_limited_by_what_the_loop_reads():
    ptr, values = te.placeholder((n + 1,), "int32"), te.placeholder((m,))
    lengths, rows = te.placeholder((n,), "int64"), te.placeholder((n, 12))

    def total(bounds, value):
        def body(i):
            k = axis(*bounds(i))
            return te.sum(te.exp(value(i, k)), axis=k)

        return te.compute((n,), body)

    assert at_most(total(lambda i: (ptr[i], ptr[i + 1]), lambda i, k: values[k]))[0] == N * M
    assert at_most(total(lambda i: (0, lengths[i]), lambda i, k: rows[i, k]))[0] == 12 * N
    assert at_most(total(lambda i: (0, lengths[i]), lambda i, k: rows[i, 5 * k]))[0] == 3 * N
    assert at_most(total(lambda i: (0, lengths[i]), lambda i, k: values[ptr[i] + k]))[0] == N * M
    assert at_most(total(lambda i: (0, te.min(lengths[i], 5)), lambda i, k: k * 1.0))[0] == 5 * N
    assert exactly(total(lambda i: (ptr[i], ptr[i] + 3), lambda i, k: values[k]))[0] == 3 * N

    def sometimes(i, k):
        return te.if_then_else(rows[i, 0] > 0, rows[i, k], 0)

    assert at_most(total(lambda i: (0, ptr[i]), sometimes))[0] == (2**31 - 1) * N


def test_stages_of_a_recurrence_repeat_at_each_step():
    x, w, k = te.placeholder((n, 4)), te.placeholder((4, 4)), axis(0, 4)
    h = te.scan(
        (n, 4), lambda h, t, i: te.sum(w[i, k] * h[t - 1, k], axis=k) + te.exp(w[0, 0]) * x[t, i]
    )
    assert exactly(h) == (16 * N, 16 * N + N + 4 * N, 4 * N)
    assert exactly(te.scan((n,), lambda s, t: s[t - 1] * x[t, 0])) == (N, N, N)


def test_a_routine_gives_its_own_bound():
    x = te.placeholder((3, n))
    (order,) = call_routine("argsort", [x], 1, [((n,), "int64")], [n])
    estimate = estimate_performance(order)
    assert estimate.as_tuple() == (3 * 64 * N, 0, 3 * N)
    assert estimate.upper_bounds == {"iterations"}
    assert estimate.bytes_moved == 3 * N * (4 + 8)


@pytest.mark.parametrize(
    ("name", "share"), [("cholesky", 1 / 6), ("slogdet", 1 / 3), ("inv", 4 / 3)]
)
@pytest.mark.parametrize("is_lowered", [False, True])
def test_a_factorisation_has_its_multiplications(name, share, is_lowered):
    a = te.placeholder((2, 300, 300))
    result = getattr(te.ops, name)(a)
    estimate = estimate_performance(lowering.lower(result, [a]) if is_lowered else result)
    assert "multiplications" in estimate.upper_bounds
    assert 1 <= estimate.multiplications / (2 * share * 300**3) < 1.1


def test_bytes_moved_follow_dtypes_and_what_is_touched():
    table, at = te.placeholder((1000, 8), "float16"), te.placeholder((5,), "int64")
    rows = estimate_performance(te.compute((5, 8), lambda i, j: table[at[i], j]))
    assert rows.bytes_moved == 40 * 2 + 5 * 8 + 40 * 2
    assert rows.exact
    assert rows.upper_bounds == {"bytes_moved"}


def test_peak_bytes_free_what_is_no_longer_needed():
    x = te.placeholder((n,))
    steps = [x]
    for _ in range(5):
        steps.append(te.compute((n,), lambda i: te.exp(steps[-1][i])))
    assert estimate_performance(steps[-1]).peak_bytes == 8 * N
    assert estimate_performance(steps).peak_bytes == 20 * N
    k = axis(0, n)
    total = te.compute((), lambda: te.sum(steps[1][k], axis=k))
    y = te.compute((m,), lambda i: total[()] * i)
    assert estimate_performance(y).peak_bytes == sympy.Max(4 * N + 4, 4 * M + 4)
    assert estimate_performance(y, {n: 3, m: 10}).peak_bytes == 44


def test_long_graphs_and_deep_expressions():
    y = x = te.placeholder((n,))
    for _ in range(1200):
        y = te.compute((n,), lambda i, y=y: te.sin(y[i]))
    assert exactly(y) == (1200 * N, 1200 * N, 1200 * N)

    def chain(i):
        value = x[i]
        for _ in range(1500):
            value = te.sin(value) + value
        return value

    assert exactly(te.compute((n,), chain), {n: 2}) == (2, 3000, 2)


def test_known_sizes_do_not_import_sympy(run_python):
    script = """
        import sys, lowering, te
        n = te.var("n")
        y = te.compute((n, n), lambda i, j: te.if_then_else(j <= i, te.exp(i + j), 0))
        estimate = lowering.estimate_performance(y, {n: 4})
        print(estimate.multiplications, estimate <= estimate, "sympy" in sys.modules)
    """
    assert run_python(script).split() == ["10", "True", "False"]


@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        ({"n": 1}, ValueError, r"y has shape \(n - 2,\), which is \(-1,\) at n=1"),
        ({"n": -1}, ValueError, "The size n must be from 0"),
        ({"n": 2.5}, TypeError, "The size n must be an integer"),
        ([10], TypeError, "param_values must map sizes to numbers"),
    ],
)
def test_bad_sizes(sizes, error, message):
    with pytest.raises(error, match=message):
        estimate_performance(te.compute((n - 2,), lambda i: i, name="y"), sizes)


def test_an_array_is_not_a_thing_to_estimate():
    with pytest.raises(TypeError, match="The things to estimate must be te tensors"):
        estimate_performance(np.ones(3))


def test_a_node_on_both_sides_of_many_selects_runs_everywhere():
    x = te.placeholder((50,))

    def body(i):
        value = x[i]
        for period in range(2, 42):
            value = te.if_then_else((i % period == 0) & (i > 3), value * 3, te.sin(value))
        return value

    assert exactly(te.compute((50,), body)) == (50, 40 * 50, 50)


def test_views_are_not_stored():
    x = te.placeholder((4, 9))
    flipped = te.compute((9, 4), lambda i, j: x[j, i])
    assert exactly(te.compute((9, 4), lambda i, j: te.exp(flipped[i, j]))) == (36, 36, 36)
