"""The support and cost report of a whole PyTorch model."""

from perf_reports.model.report import ModelReport, model_report

__all__ = ["ModelReport", "model_report"]
