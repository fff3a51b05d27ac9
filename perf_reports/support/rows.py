"""What came of one case."""

from dataclasses import dataclass, replace

from perf_reports.cases import Case, Status

LEGEND = {
    Status.SUPPORTED: "Values and gradients are right, and within any budget of cost.",
    Status.EASY_TO_ADD: "The operator raises NotImplementedError.",
    Status.NEEDS_THOUGHT: "Values and gradients are right, but the gradient is over its budget.",
    Status.UNABLE_TO_CHECK: "The outputs are NaN on these inputs, or the reference failed.",
    Status.NEEDS_DEBUGGING: "A wrong value or gradient, an exception, a crash or a hang.",
}


@dataclass
class Row:
    """Each field is a key of support.json. What a failure left unmeasured is None."""

    name: str
    section: str = ""
    status: Status = Status.SUPPORTED
    comment: str = ""
    cause: str = ""  # of a failure, in one line
    known_failure: bool = False
    inputs: str = ""
    forward_error: float | None = None
    gradient_error: float | None = None
    forward_cost: tuple[int, ...] | None = None
    gradient_cost: tuple[int, ...] | None = None
    cost_ratio: float | None = None
    costs_are_bounds: bool = False
    forward: str = ""
    gradient: str = ""
    log: str = ""
    seconds: float = 0.0

    @property
    def is_unexpected_failure(self) -> bool:
        return self.status is not Status.SUPPORTED and not self.known_failure

    @property
    def remarks(self) -> str:
        mark = "Known failure." if self.known_failure else ""
        return " ".join(filter(None, [mark, self.comment, self.cause]))

    def as_listed(self, case: Case, section: str) -> "Row":
        """With what the report file says of it. A severity names a failure, but never makes one."""
        row = replace(self, section=section, comment=str(case.comment))
        if case.severity is None:
            return row
        if row.status is Status.SUPPORTED:
            return replace(row, cause="It passes, so its severity can go.")
        return replace(row, status=Status(case.severity), known_failure=True)
