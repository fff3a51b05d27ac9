"""A loop program as text."""

from collections.abc import Sequence

from lowering.ir import loops
from lowering.ir.loops import Body, Program, Statement, descendants, expressions, lane_of
from lowering.ir.schedule_tree import Loop, RepeatedNode, ScheduledNest, ScheduleNode
from te.core.nodes import Node
from te.ir.naming import TensorNames
from te.ir.printer import ATOM, Printer, Text, declaration, stage_lines
from te.ir.stages import Check, Nest
from te.ir.wrapping import COLUMNS, wrapped

_COMMENT_COLUMNS = COLUMNS - 18  # which leaves room for four loops around it
_ASSIGNMENTS = {"set": "=", "sum": "+=", "prod": "*=", "max": "max=", "min": "min="}


class _LoopPrinter(Printer):
    """Names only what the program itself names."""

    def __init__(self, tensors: TensorNames, checks: Sequence[Check] = ()) -> None:
        super().__init__([], tensors)
        self.checks = checks

    def _named(self, node: Node, text: Text) -> Text:
        return text

    def _spell(self, node: Node) -> Text:
        if node.op == "load_if":
            return f"{self.element(node.data, node.args[1:])} if {self(node.args[0], 1)} else 0", 0
        if node.op == "fma":
            return f"fma({', '.join(map(self, node.args))})", ATOM
        if node.op == "column":
            return f"column({self(node.args[0])}, {node.data})", ATOM
        return super()._spell(node)

    def name(self, node: Node, prefix: str) -> str:
        name = self.variables(object(), f"{prefix}{len(self.bindings)}")
        self._texts[node] = name, ATOM
        self.bindings.append((name, ""))
        return name

    def body(self, body: Body) -> list[str]:
        outer = dict(self._texts)
        lines = [line for statement in body for line in self._statement(statement)]
        self._texts = outer
        return lines

    def head(self, axis: Node, reverse: bool, parallel: Node | None) -> str:
        parts = [self.loops([axis]).strip()]
        if reverse:
            parts.append("last to first")
        if parallel is not None:
            parts.append("in parallel" + self.loops((), parallel))
        return ", ".join(parts) + ":"

    def _nested(self, head: str, body: Body) -> list[str]:
        return [head, *(f"    {line}" for line in self.body(body))]

    def _statement(self, statement: Statement) -> list[str]:
        match statement:
            case loops.For(axis, body, goes_on=Node() as goes_on):
                lines = self._nested(f"for {self(axis)} from 0:", body)
                return [*lines, f"    if not {self(goes_on)}: break"]
            case loops.For(axis, body, reverse, parallel, scratch):
                own = tuple(loops.Allocate(tensor) for tensor in scratch)
                outer, self.variables = self.variables, self.variables.copy()
                lines = self._nested(self.head(axis, reverse, parallel), own + body)
                self.variables = outer
                return lines
            case loops.If(condition, body):
                test = f"any({self(condition)})" if lane_of(condition) else self(condition)
                return self._nested(f"if {test}:", body)
            case loops.StageBody(comment, body):
                nodes = [node for inner in descendants(body) for node in expressions(inner)]
                widths = sorted({lane.args[1].data for n in nodes if (lane := lane_of(n))})
                remarks = comment_lines(comment, self.tensors, _COMMENT_COLUMNS)
                remarks += [f"vectors of {width} lanes" for width in widths]
                inner = _LoopPrinter(self.tensors, self.checks)
                inner.variables = self.variables.copy()
                return [*(f"# {line}" for line in remarks), *inner.body(body)]
        return [self._line(statement)]

    def _line(self, statement: Statement) -> str:
        match statement:
            case loops.Let(value):
                text = self(value)
                return f"{self.name(value, 'v')} = {text}"
            case loops.Declare(total, start):
                return f"{self.name(total, 'total')} = {self(start)}"
            case loops.Accumulate(totals, values, guard):
                left, right = (", ".join(map(self, nodes)) for nodes in (totals, values))
                return f"{left} = {right}{self.loops((), guard)}"
            case loops.Store(tensor, index, value, guard, combine):
                target = self.element(tensor, index)
                return f"{target} {_ASSIGNMENTS[combine]} {self(value, 1)}{self.loops((), guard)}"
            case loops.Allocate(tensor):
                return f"allocate {declaration(tensor, self.tensors)}"
            case loops.Free(tensor):
                return f"free {self.element(tensor, ())}"
            case loops.Call(routine, operands, results):
                left, right = (", ".join(self.element(*a) for a in p) for p in (results, operands))
                return f"{left} = {routine.name}({right})"
        assert isinstance(statement, loops.Fail)
        found, extent = map(self, statement.details[:2])
        target = self.checks[statement.number].target
        if target == Check.RUN_TIME_SIZE:
            return f"grow {extent} to hold {found}"
        errors = {Check.MAX_STEPS: "RuntimeError", Check.EXPONENT: "ValueError"}
        return f"raise {errors.get(target, 'IndexError')}({found})"


def names_in(program: Program) -> TensorNames:
    """They agree with those that `te.pretty` gives for the program's outputs."""
    given = (*program.inputs, *program.constants, *program.results)
    return TensorNames(program.outputs, (*given, *program.scratch))


def comment_lines(comment: Sequence[str | Nest], names: TensorNames, columns: int) -> list[str]:
    """A nest in a comment stands for its formula, which is spelt only if it is shown."""
    lines = []
    for part in comment:
        lines += (
            wrapped(part, columns) if isinstance(part, str) else stage_lines(part, names, columns)
        )
    return lines


def program_text(program: Program) -> str:
    names = names_in(program)
    roles = {"input": program.inputs, "constant": program.constants, "result": program.results}
    lines = [f"{role} {declaration(t, names)}" for role, tensors in roles.items() for t in tensors]
    lines += _LoopPrinter(names, program.checks).body(program.body)
    return "\n".join(part for line in lines for part in wrapped(line))


def schedule_text(items: Sequence[ScheduleNode], names: TensorNames | None = None) -> list[str]:
    names, lines = names or TensorNames(), []
    for item in items:
        if isinstance(item, Loop):
            head = _LoopPrinter(names).head(item.axis, item.reverse, item.parallel)
            body = [f"allocate {declaration(tensor, names)}" for tensor in item.scratch]
            lines += [head, *(f"    {line}" for line in body + schedule_text(item.body, names))]
        elif isinstance(item, RepeatedNode):
            pairs = (" for ".join(map(names.tensor, p[::-1])) for p in item.tensors.items())
            lines.append(f"repeat, with {', '.join(pairs)}")
        elif isinstance(item, ScheduledNest):
            lines += [f"# {part}" for part in item.comment if isinstance(part, str)][-1:]
            lines += stage_lines(item.nest, names)
        else:
            lines += stage_lines(item, names)
    return lines
