"""Sizes, faults, pickling, threads and processes."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lowering
import te


def windows():
    n = te.var("n")
    x, at = te.placeholder((n + 1,), name="x"), te.placeholder((te.var("m"),), "int64", name="at")
    weights, k = te.const([1.0, 10.0, 100.0]), te.reduce_axis((0, 3), name="k")
    y = te.compute((n - 1,), lambda i: te.sum(x[i + k] * weights[k], axis=k), name="y")
    return [y, te.compute(at.shape, lambda j: y[at[j]], name="picked")], [x, at]


def expected(x, at):
    y = x[:-2] + 10 * x[1:-1] + 100 * x[2:]
    return y, y[at]


def arguments(count):
    return np.arange(count, dtype="float32") % 7, np.array([count - 3, 0])


def assert_right(results, count):
    for result, value in zip(results, expected(*arguments(count)), strict=True):
        np.testing.assert_array_equal(result, value, strict=True)


@pytest.fixture(scope="module")
def kernel():
    return lowering.build(*windows())


@pytest.fixture(scope="module")
def counting():
    n, m = te.var("n"), te.var("m")
    sums = te.scan((m, 4), lambda out, i, j: out[i - 1, 3 - j] + 1.0, name="sums")
    y = te.compute((n, n), lambda i, j: sums[(i * i + j) % m, 0], name="y")
    return lowering.build(y, [], optimize=False)


def test_sizes_are_solved_for_each_call(kernel):
    for count in (3, 50, 3, 1001):
        assert_right(kernel(*arguments(count)), count)
    assert "tegrad_kernel" in kernel.source
    assert repr(kernel) == "Kernel((x, at) -> (y, picked))"


def test_a_negative_extent_is_refused(kernel):
    with pytest.raises(ValueError, match=r"y has shape \(n - 1,\), which is \(-1,\) at .*n=0.* x "):
        kernel([1.0], [0])


def test_sizes_that_no_input_shows_are_passed_by_name(counting):
    np.testing.assert_array_equal(counting(sizes={"n": 2, te.var("m"): 5}), [[1, 2], [2, 3]])
    with pytest.raises(ValueError, match=r"size m cannot be told.*sizes=\{'m': \.\.\.\}"):
        counting(sizes={"n": 2})
    with pytest.raises(ValueError, match="cannot be told"):
        counting()


def test_an_index_out_of_range_is_named_as_the_interpreter_names_it(kernel):
    outputs, inputs = kernel.program.outputs, kernel.program.inputs
    x, at = np.ones(6, "float32"), np.array([0, 4, 1])
    with pytest.raises(IndexError) as interpreted:
        te.evaluate(outputs, dict(zip(inputs, (x, at), strict=True)))
    for _ in range(2):
        with pytest.raises(IndexError, match="which reaches 4 at j=1, but y has 4") as compiled:
            kernel(x, at)
        assert str(compiled.value) == str(interpreted.value)


def test_a_byte_count_that_overflows_is_a_memory_error(counting):
    with pytest.raises(MemoryError, match=r"y would have shape \(1099511627776, 1099511627776\)"):
        counting(sizes={"n": 2**40, "m": 1})


def test_an_allocation_that_fails_is_a_memory_error(counting, run_python):
    script = f"""
        import pickle, resource
        kernel = pickle.loads({pickle.dumps(counting)!r})
        resource.setrlimit(resource.RLIMIT_AS, (2**36, 2**36))
        for n, m in (2**20, 1), (2, 2**40), (2, 5):
            try:
                print(kernel(sizes={{"n": n, "m": m}}).sum())
            except MemoryError as error:
                print(error)
    """
    result, scratch, afterwards = run_python(script).splitlines()
    assert "Unable to allocate" in result
    assert "no memory for the intermediate tensors of y" in scratch
    assert afterwards == "8.0"


def test_a_length_that_depends_on_data_is_trimmed():
    x = te.placeholder((4,), name="x")
    first, whole, second = x + 1, x + 2, x + 3
    first.length, second.length = te.compute(
        (), lambda: (x[0].astype("int64"), x[1].astype("int64"))
    )
    kernel = lowering.build([first, whole, second], [x])
    values = np.array([1, 3, 0, 0], "float32")
    for out in (None, None, [np.empty(4, "float32") for _ in range(3)]):
        assert [r.tolist() for r in kernel(values, out=out)] == [[2], [3, 5, 2, 2], [4, 6, 3]]


def test_a_pickle_holds_no_machine_code_and_gives_the_same_c(kernel, counting):
    stored = pickle.dumps(kernel)
    assert b"ELF" not in stored and b"tegrad_kernel" not in stored
    assert_right(pickle.loads(stored)(*arguments(9)), 9)
    for original in (kernel, counting):
        assert pickle.loads(pickle.dumps(original)).source == original.source


def test_a_pickle_of_another_format_is_refused(kernel):
    restore, (_, *rest) = kernel.__reduce__()
    with pytest.raises(ValueError, match="This kernel was stored in format 99"):
        restore(99, *rest)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_run_a_kernel_that_the_parent_has_used(kernel, method):
    count = 2_000_000
    assert_right(kernel(*arguments(count)), count)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_right(pool.apply_async(kernel, arguments(count)).get(timeout=120), count)
    assert_right(kernel(*arguments(count)), count)


def test_many_threads_share_one_kernel(kernel):
    def work(count):
        x, at = arguments(count)
        for _ in range(20):
            assert_right(kernel(x, at), count)
            with pytest.raises(IndexError, match=f"reaches {count} at"):
                kernel(x, np.array([0, count]))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, [5, 6, 700, 800, 200_000, 200_001]))


def test_dropping_a_kernel_leaves_openmp_in_place(run_python):
    script = """
        import gc, numpy as np, lowering, te
        x = te.placeholder((10**6,))
        for _ in range(3):
            print(lowering.build(te.exp(x), [x])(np.zeros(10**6, "float32")).sum().item())
            gc.collect()
    """
    assert run_python(script, OMP_WAIT_POLICY="active").split() == ["1000000.0"] * 3


def test_a_million_calls_take_no_more_memory(counting, kernel, run_python):
    script = f"""
        import pickle, resource, numpy as np
        kernel, counting = pickle.loads({pickle.dumps((kernel, counting))!r})
        x, at = np.ones(8, "float32"), np.zeros(2, int)
        for calls in (20_000, 1_000_000):
            for _ in range(calls):
                kernel(x, at)
            for m in range(1, calls // 200):
                counting(sizes={{"n": 2, "m": m}})
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    before, after = map(int, run_python(script).split())
    assert after < 1.05 * before


def test_the_thread_count_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("TEGRAD_NUM_THREADS", "3")
    kernel = lowering.build(*windows())
    assert kernel.threads == 3
    assert_right(kernel(*arguments(500_000)), 500_000)
    for text in ("many", "-1", "100000"):
        monkeypatch.setenv("TEGRAD_NUM_THREADS", text)
        with pytest.raises(ValueError, match=f"TEGRAD_NUM_THREADS is '{text}'.*up to 1024"):
            lowering.build(*windows())


def test_ctrl_c_stops_a_long_loop(run_python):
    script = """
        import os, signal, threading
        import numpy as np
        import lowering, te

        x = te.placeholder((te.var("n"), 16))
        endless = te.while_loop(lambda z: z[0, 0] < 9, te.sin, x, max_steps=2**40)
        shared = te.iterate(2**38, lambda t, z: te.sin(z), x)[-1]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for y in endless, shared:
            kernel = lowering.build(y, x)
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                kernel(np.ones((512, 16), "float32"))
            except KeyboardInterrupt:
                print("stopped")
    """
    assert run_python(script).split() == ["stopped"] * 2
