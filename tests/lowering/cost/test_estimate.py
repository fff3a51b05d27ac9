"""Adding, comparing and showing estimates."""

import pytest
import sympy

import te
from lowering import PerformanceEstimate, estimate_performance

N, M = sympy.symbols("n m")


def masked(name="y"):
    x = te.placeholder((1000,))
    e = te.compute((1000,), lambda i: te.exp(x[i]), name="e")
    return te.scatter((3,), (1000,), lambda i: (0, e[i], x[i] > 0), name=name)


def test_equality_is_on_the_triple():
    estimate = estimate_performance(masked())
    assert estimate == PerformanceEstimate(2003, 1000, 1003) == (2003, 1000, 1003)
    assert estimate != PerformanceEstimate(2003, 1000, 1004)
    assert estimate != "2003"
    assert len({PerformanceEstimate(N * (N + 1), 0, 0), PerformanceEstimate(N**2 + N, 0, 0)}) == 1


def test_order_is_on_all_three():
    small, large = PerformanceEstimate(1, 2, 3), PerformanceEstimate(1, 5, 3)
    assert small <= large
    assert large >= small
    assert small <= (1.5, 2, 3)
    assert not large <= small
    assert not small <= PerformanceEstimate(9, 9, 2)
    assert not small >= PerformanceEstimate(9, 9, 2)


def test_formulas_compare_where_every_size_agrees():
    causal, full = PerformanceEstimate(N * (N + 1) / 2, 0, N), PerformanceEstimate(N**2, 0, N)
    assert causal <= full
    assert not causal >= full
    with pytest.raises(TypeError, match="Cannot tell whether n <= m at every size, for memory"):
        _ = PerformanceEstimate(0, 0, N) <= PerformanceEstimate(0, 0, M)


def test_sums_keep_stages_and_bounds():
    estimate = estimate_performance(masked())
    total = sum([estimate, PerformanceEstimate(1, 2, 3), estimate])
    assert total.as_tuple() == (4007, 2002, 2009)
    assert (total.transcendentals, len(total.stages), total.exact) == (2000, 6, False)


def test_ratios():
    assert PerformanceEstimate(30, 20, 1).ratio_to(PerformanceEstimate(10, 10, 7)) == 2.5
    assert PerformanceEstimate(2 * N, 4 * N, 1).ratio_to(PerformanceEstimate(N, N, 7)) == 3
    assert estimate_performance([]).arithmetic_intensity == 0


def test_text():
    estimate = estimate_performance(masked("[bold]y"))
    assert (
        repr(estimate) == "PerformanceEstimate(iterations<=2003, multiplications=1000, memory=1003)"
    )
    rows = [[cell.strip() for cell in line.split("|")] for line in str(estimate).splitlines()]
    assert rows[0][:4] == ["stage", "iterations", "multiplications", "memory"]
    assert ["[bold]y (scatter)", "<= 1,000", "0", "0"] in [row[:4] for row in rows]
    assert ["total", "<= 2,003", "1,000", "1,003"] in [row[:4] for row in rows]
    assert ["peak bytes: 4,012"] in rows


def test_a_long_table_shows_the_costliest_stages():
    n = te.var("n")
    stages = [te.compute((n + k,), lambda i: te.exp(i), name=f"s{k}_") for k in range(25)]
    text = str(estimate_performance(stages))
    assert [k for k in range(25) if f"s{k}_" in text] == list(range(5, 25))
    assert "5 others" in text


def test_a_notebook_shows_names_as_text():
    html = estimate_performance(masked("<b>y"))._repr_html_()
    assert "<td>&lt;b&gt;y (scatter)</td><td>&lt;= 1,000</td>" in html
