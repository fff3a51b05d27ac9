"""Every workload of the benchmark, by name."""

from perf_reports.benchmark.suites.basic.workloads import WORKLOADS as BASIC
from perf_reports.benchmark.suites.layers.workloads import WORKLOADS as LAYERS
from perf_reports.benchmark.suites.loops.workloads import WORKLOADS as LOOPS

WORKLOADS = {workload.name: workload for workload in (*BASIC, *LAYERS, *LOOPS)}
GROUPS = list(dict.fromkeys(workload.group for workload in WORKLOADS.values()))
