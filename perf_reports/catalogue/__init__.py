"""The rows of the built-in support report: every operator of `te.ops`, with a NumPy reference."""

from perf_reports.catalogue.levels import SECTIONS

__all__ = ["SECTIONS"]
