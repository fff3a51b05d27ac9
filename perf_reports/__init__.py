"""Reports on operators, and the `tegrad` command. A report file lists `Section`s of `Case`s."""

from perf_reports.cases import Case, Input, Section, Status

__all__ = ["Case", "Input", "Section", "Status"]
