"""The comparison with TVM's published costs, and the networks that time the differentiator."""

import pytest

from perf_reports.studies import differentiation_time
from perf_reports.studies.tvm_cases import published
from perf_reports.studies.tvm_costs import compare, geometric_means, report
from te.ir.graph import stages_of


def test_gradients_cost_less_than_tvms():
    rows = [compare(case) for case in published()]
    assert len(rows) == 77
    assert [row for row in rows if max(row.ratios) > 1.5 or row.overhead > 5] == []
    assert sum(max(row.ratios) <= 1 for row in rows) >= 0.9 * len(rows)
    iterations, multiplications, _ = geometric_means(rows)
    assert iterations <= 0.4
    assert multiplications <= 0.2
    assert "| reshape | 50 / 50 | 0 / 0 | 50 / 50 |" in report(rows)


@pytest.mark.parametrize("layer", differentiation_time.LAYERS)
def test_a_timed_network_has_the_stated_depth(layer):
    assert len(stages_of([differentiation_time.network(layer, 20)])) == 20


def test_the_timing_report_has_a_row_for_each_network():
    assert differentiation_time.report((5, 10)).count("\n| ") == 1 + len(
        differentiation_time.LAYERS
    )
