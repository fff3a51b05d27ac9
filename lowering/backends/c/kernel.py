"""A kernel's C: a function for each distinct nest and threaded loop, and the entry point."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

from lowering.backends.c.abi import ENTRY
from lowering.backends.c.expressions import UNARY, Expressions
from lowering.backends.c.includes import includes
from lowering.backends.c.lines import Line, indented, without_unused
from lowering.backends.c.polling import steps_per_poll
from lowering.backends.c.source import Function, Source
from lowering.backends.c.statements import Statements
from lowering.backends.c.streams import overlapping
from lowering.backends.c.structure import StatementStructure as Structure
from lowering.backends.c.text import Identifiers, comment, folded, identifier, stored_type, tag
from lowering.ir import loops
from lowering.ir.loops import (
    Call,
    For,
    Program,
    Repeat,
    StageBody,
    Statement,
    descendants,
    scratch_in,
    tensors_in,
)
from lowering.ir.places import place_of
from lowering.ir.printer import comment_lines, names_in
from lowering.ir.structure import Operand
from te.core.nodes import TRUE, Label, Node, size, walk
from te.index.simplify import maximum
from te.ir.stages import Check
from te.ir.tensor import Tensor
from te.ir.wrapping import COLUMNS

_MAX_COMMENT_LINES = 24
_MAX_OPTIMISED_ENTRY_LINES = 200  # with no loop, a longer one is slow to optimise and gains nothing


def emit_c(program: Program) -> str:
    return emit_source(program).text()


def emit_source(
    program: Program,
    head: str = ENTRY,
    spelling: type[Expressions] = Expressions,
    taken: Collection[str] = (),
) -> Source:
    """No function takes a name in `taken`, so several programs can share a file."""
    return _Entry(program, spelling, taken).source(head)


class _Callee(NamedTuple):
    """`operands` are the numbers that a `Structure` gives to its arguments."""

    name: str
    operands: list[int]


class _Entry(Statements):
    """Spells the statements outside nests."""

    def __init__(
        self, program: Program, spelling: type[Expressions], taken: Collection[str]
    ) -> None:
        self._tensors = names_in(program)
        super().__init__(spelling(Identifiers(self._tensors, taken)), {})
        self._program = program
        self._functions: list[Function] = []
        self._callees: dict[Hashable, _Callee] = {}
        self._structures: dict[int, Structure] = {}
        self._widths: set[int] = set()
        self._outer: list[Label] = []
        self._sizes = [size(name) for name in (*program.sizes, *program.run_time_sizes)]
        self._sizes_in_use: set[Node] = set()
        self._restarts = self._in_recurrence = False
        self._scratch = set(scratch_in(program.body))
        self._slots: dict[Tensor, int] = {}
        self._can_fail = self._threaded = self._in_threads = self._calls_routines = False

    def source(self, head: str) -> Source:
        program, spell = self._program, self.spell
        self._polls = head == ENTRY  # an export has no Python to ask
        declarations = []
        given = (*program.inputs, *program.constants)
        for number, tensor in enumerate((*given, *program.results)):
            name, kind = spell.array(tensor), _pointer(tensor, is_written=number >= len(given))
            declarations.append(Line(f"{kind}{name} = buffers[{number}];", defines=name))
        for number, node in enumerate(self._sizes[: len(program.sizes)]):
            name = spell(node)
            declarations.append(Line(f"const int64_t {name} = sizes[{number}];", defines=name))
        for node in self._sizes[len(program.sizes) :]:
            declarations.append(Line(f"int64_t {spell(node)} = 0;", defines=spell(node)))
        spell.mentioned.clear()
        lines = [line for statement in program.body for line in self._outermost(statement)]
        if self._restarts:
            declarations.append(Line("again:;"))
        body, _ = without_unused(declarations + lines)

        prologue = ["(void)buffers, (void)sizes, (void)threads, (void)fault;"]
        if self._threaded:
            prologue.append("if (threads <= 0) threads = tg_default_threads();")
        prologue.append("int status = 0;")
        epilogue = ["return status;"]
        if self._slots:
            prologue.append(f"void *held[{len(self._slots)}] = {{NULL}};")
            prologue += [f"{_pointer(tensor)}{spell.array(tensor)};" for tensor in self._slots]
            epilogue.insert(0, f"tg_release(held, {len(self._slots)});")
        label = "done:\n" if self._can_fail else ""
        entry = f"{head} {{\n{_block(prologue + body)}\n{label}{_block(epilogue)}\n}}\n"
        if len(body) > _MAX_OPTIMISED_ENTRY_LINES and not any("for (" in line for line in body):
            entry = f"TG_UNOPTIMISED\n{entry}"
        code = "".join([entry, *(function.body for function in self._functions)])
        headers = includes(code, self._widths - {1}, self._calls_routines)
        return Source(headers, self._functions, entry)

    def _outermost(self, statement: Statement) -> list[Line]:
        if self._program.run_time_sizes and not _is_test(statement):
            self._sizes_in_use |= _sizes_in(statement)
        return self.body((statement,))

    def statement(self, statement: Statement) -> list[Line]:
        match statement:
            case loops.StageBody():
                return [self._call_nest(statement)]
            case loops.For():
                return self._loop(statement)
            case loops.Repeat(original, tensors):
                self.spell.renamed = tensors
                lines = self.statement(original)
                self.spell.renamed = {}
                return lines
            case loops.Allocate(tensor):
                return self._allocate(tensor, per_thread=False)
            case loops.Free(tensor):
                return [self._free(tensor)]
            case loops.Call():
                return [self._call_routine(statement)]
        return super().statement(statement)

    def _leave_if(self, test: str) -> Line:
        self._can_fail = True
        return self.line(f"if ({test}) goto done;")

    def _elements(self, tensor: Tensor) -> str:
        product = " * ".join(self.spell(maximum(extent, 0), UNARY) for extent in tensor.extents)
        if tensor.ndim > 1 and all(extent.op == "const" for extent in tensor.extents):
            return f"(int64_t){product}"
        return product or "1"

    def _allocate(self, tensor: Tensor, per_thread: bool) -> list[Line]:
        name, count = self.spell.array(tensor), self._elements(tensor)
        amount = f"tg_padded({count}), threads * " if per_thread else f"{count}, "
        slot = self._slots.setdefault(tensor, len(self._slots))
        return [
            self.line(f"{name} = tg_hold(held + {slot}, {amount}sizeof *{name});"),
            self._leave_if(f"!{name} && (status = TG_OUT_OF_MEMORY)"),
        ]

    def _free(self, tensor: Tensor) -> Line:
        return Line(
            f"tg_release(held + {self._slots[tensor]}, 1); /* {self.spell.array(tensor)} */"
        )

    def _loop(self, loop: For) -> list[Line]:
        """Where its steps are shared among threads, each thread has its own scratch."""
        is_parallel = loop.parallel is not None
        self._threaded |= is_parallel
        lines = [line for t in loop.scratch for line in self._allocate(t, is_parallel)]
        if not is_parallel:
            lines += self._polled(loop)
        elif any(map(self._needs_entry, descendants(loop.body))):
            lines += [*self._steps(loop), self._leave_if("status")]
        else:  # the compiler makes a function of each threaded loop, so equal ones share theirs
            name, arguments = self._callee(self._structure(loop), lambda: self._define_loop(loop))
            lines.append(self.line(f"{name}({', '.join([*arguments, 'threads'])});"))
        return lines + [self._free(tensor) for tensor in loop.scratch]

    def _needs_entry(self, statement: Statement) -> bool:
        """Whether it uses the status or the memory slots of the entry point."""
        if isinstance(statement, For):
            return bool(statement.scratch or (self._polls and steps_per_poll(statement)))
        return isinstance(statement, Call | loops.Fail | loops.Allocate)

    def _polled(self, loop: For) -> list[Line]:
        head, *rest = self._steps(loop)
        if not self._polls or (every := steps_per_poll(loop)) is None:
            return [head, *rest]
        test = (
            f"{_name(self.spell, loop.axis.data)} % {every} == {every - 1} && " if every > 1 else ""
        )
        lines = [head, self.line(f"    if ({test}tg_interrupted(&status)) break;"), *rest]
        return lines if self._in_threads else [*lines, self._leave_if("status")]

    def _steps(self, loop: For) -> list[Line]:
        self._outer.append(loop.axis.data)
        self.hints |= overlapping(loop, self._scratch)
        before, self._in_recurrence = self._in_recurrence, self._in_recurrence or loop.is_recurrence
        lines = super().statement(loop) if loop.parallel is None else self._threads(loop)
        self._in_recurrence = before
        self._outer.pop()
        return lines

    def _threads(self, loop: For) -> list[Line]:
        spell, condition = self.spell, loop.parallel or TRUE
        macro = "TG_STATIC_FOR" if self._in_recurrence else "TG_PARALLEL_FOR"
        team = "threads" if condition is TRUE else f"{spell(condition, UNARY)} ? threads : 1"
        step, (lo, hi) = _name(spell, loop.axis.data), map(spell, loop.axis.args)
        head = self.line(f"{macro}({step}, {lo}, {hi}, {team}) {{")
        own = []
        for tensor in loop.scratch:
            shared = spell.array(tensor)
            name = spell.names((tensor, "own"), f"{shared}_own")
            start = f"{shared} + tg_thread() * tg_padded({self._elements(tensor)})"
            own.append(self.line(f"{_pointer(tensor)}{name} = {start};"))
            spell.redirected[tensor] = name
        outer, self._in_threads = self._in_threads, True
        body = self.body(loop.body)
        self._in_threads = outer
        spell.redirected.clear()
        return [head, *indented(own + body), Line("}")]

    def _call_routine(self, call: Call) -> Line:
        spell, self._calls_routines = self.spell, True
        arrays = [spell.pointer(t, place_of(t, at).start) for t, at in call.operands + call.results]
        arguments = ", ".join([*arrays, *map(spell, call.parameters)])
        function = f"tg_{call.routine.name}_{tag(call.operands[0][0].dtype)}"
        if self._in_threads:
            return self.line(f"if ({function}({arguments})) tg_raise(&status, TG_OUT_OF_MEMORY);")
        return self._leave_if(f"(status = {function}({arguments}))")

    def _call_nest(self, nest: StageBody) -> Line:
        structure = self._structure(nest)
        name, arguments = self._callee(structure, lambda: self._define_nest(nest, structure))
        if structure.first_check is None:
            return self.line(f"{name}({', '.join(arguments)});")
        arguments += ["fault", f"TG_FIRST_CHECK + {structure.first_check}"]
        call, check = f"{name}({', '.join(arguments)})", self._program.checks[structure.first_check]
        if check.target == Check.RUN_TIME_SIZE:
            return self._grow_if(call, check.extent)
        return self._leave_if(f"(status = {call})")

    def _grow_if(self, test: str, extent: Node) -> Line:
        """What has already run with the smaller size must run again."""
        steps = f"{self.spell(extent)} = fault[0] + 1;"
        if extent in self._sizes_in_use:
            self._restarts = True
            steps += f" tg_release(held, {len(self._slots)});" if self._slots else ""
            steps += " goto again;"
        return self.line(f"if ({test}) {{ {steps} }}")

    def _structure(self, statement: Statement) -> Structure:
        if id(statement) not in self._structures:
            self._structures[id(statement)] = Structure(statement, self._outer, self.hints)
        return self._structures[id(statement)]

    def _callee(
        self, structure: Structure, define: Callable[[], tuple[str, list[Operand]]]
    ) -> tuple[str, list[str]]:
        """The function for a statement, and its arguments. Only the first of a kind is spelt."""
        callee = self._callees.get(structure.key)
        if callee is None:
            name, parameters = define()
            callee = _Callee(name, [structure.operands[operand] for operand in parameters])
            self._callees[structure.key] = callee
        operands = list(structure.operands)
        return callee.name, [_name(self.spell, operands[number]) for number in callee.operands]

    def _define_nest(self, nest: StageBody, structure: Structure) -> tuple[str, list[Operand]]:
        """Restrict-qualified parameters let the compiler keep values in registers."""
        inner = Statements(
            type(self.spell)(Identifiers(self._tensors)), self.hints, structure.first_check
        )
        arrays = tensors_in([nest])
        hinted = (hint for s in descendants(nest.body) for hint in self.hints.get(id(s), ()))
        arrays |= {tensor: False for tensor, _ in hinted if tensor not in arrays}
        lines, parameters = self._spelt(inner.spell, arrays, lambda: inner.body(nest.body))
        self._widths |= inner.spell.widths
        declared = list(parameters.values())
        if structure.first_check is None:
            result, name = "void", self._function_name("write", arrays)
        else:
            result, name = "int", self._function_name("check", arrays)
            declared += ["int64_t *fault", "int status"]
            lines.append("return 0;")
        head = f"{result} {name}({', '.join(declared) or 'void'})"
        about = comment_lines(nest.comment, self._tensors, COLUMNS - len("/*  */"))
        if len(about) > _MAX_COMMENT_LINES:
            about = [*about[:_MAX_COMMENT_LINES], "..."]
        self._functions.append(Function(comment(about), head, _block(lines), is_leaf=True))
        return name, list(parameters)

    def _define_loop(self, loop: For) -> tuple[str, list[Operand]]:
        """It takes the names of the entry point, none of which hides a function."""
        arrays = tensors_in([loop]) | dict.fromkeys(loop.scratch, True)
        lines, parameters = self._spelt(self.spell, arrays, lambda: self._steps(loop))
        outputs = {t: written for t, written in arrays.items() if t not in loop.scratch}
        name = self._function_name("parallel", outputs)
        head = f"void {name}({', '.join([*parameters.values(), 'int threads'])})"
        about = f"The steps of {_name(self.spell, loop.axis.data)}, shared among threads."
        self.spell.mentioned.clear()
        body = _block(["(void)threads;", *lines])
        self._functions.append(Function(comment((about,)), head, body, is_leaf=False))
        return name, list(parameters)

    def _spelt(
        self, spell: Expressions, arrays: dict[Tensor, bool], body: Callable[[], list[Line]]
    ) -> tuple[list[str], dict[Operand, str]]:
        """The lines of a function, and the declaration of each parameter that they use."""
        kinds: dict[Operand, str] = {}
        for tensor in sorted(arrays, key=lambda tensor: not arrays[tensor]):
            kinds[tensor] = f"{_pointer(tensor, arrays[tensor])}restrict "
        kinds |= dict.fromkeys((*self._sizes, *self._outer), "int64_t ")
        names = {operand: _name(spell, operand) for operand in kinds}
        spell.mentioned.clear()
        lines, used = without_unused(body())
        return lines, {o: kinds[o] + name for o, name in names.items() if name in used}

    def _function_name(self, verb: str, arrays: dict[Tensor, bool]) -> str:
        written = next((self._tensors.tensor(t) for t in arrays if arrays[t]), "indices")
        return self.spell.names(object(), identifier(f"{verb}_{written}"))


def _name(spell: Expressions, operand: Operand) -> str:
    if isinstance(operand, Node):
        return spell(operand)
    return (
        spell.array(operand) if isinstance(operand, Tensor) else spell.name(operand, operand.name)
    )


def _is_test(statement: Statement) -> bool:
    fails = any(isinstance(inner, loops.Fail) for inner in descendants([statement]))
    return fails and isinstance(statement, StageBody)


def _sizes_in(statement: Statement) -> set[Node]:
    parts = list(descendants([statement.original if isinstance(statement, Repeat) else statement]))
    tensors = [*tensors_in(parts), *(s.tensor for s in parts if isinstance(s, loops.Allocate))]
    roots = [node for part in parts for node in loops.expressions(part)]
    roots += [extent for tensor in tensors for extent in tensor.extents]
    return {node for node in walk(roots, lambda node: node.op != "var") if node.op == "size"}


def _pointer(tensor: Tensor, is_written: bool = True) -> str:
    pointer = f"{stored_type(tensor.dtype)} *"
    return pointer if is_written else f"const {pointer}"


def _block(lines: Iterable[str]) -> str:
    return "\n".join(folded(f"    {line}") for line in lines)
