"""The whole C file: a function for each block, and the entry point that calls them."""

from lowering.backends.c.expressions import place_of
from lowering.backends.c.statements import Line, Statements, indented, without_unused
from lowering.backends.c.streams import overlapping
from lowering.backends.c.text import comment, identifier, stored_type, tag
from lowering.ir import loops
from lowering.ir.loops import (
    Body,
    Call,
    For,
    Program,
    StageBody,
    Statement,
    descendants,
    expressions,
    tensors_in,
)
from te.core.nodes import TRUE, Node, size, walk
from te.core.primitives import PRIMITIVES
from te.index.simplify import maximum
from te.ir.printer import Names
from te.ir.tensor import Tensor

_ENTRY = (
    "int tegrad_kernel(void *const *buffers, const int64_t *sizes, int threads, int64_t *fault)"
)
_OUT_OF_MEMORY = 1
# Past these, the C compiler takes time out of all proportion.
_MOST_INLINED_BLOCKS, _MOST_INLINED_CALLS = 48, 256


def emit_c(program: Program) -> str:
    return _Entry(program).source()


class _Entry(Statements):
    """Spells the statements outside blocks."""

    def __init__(self, program: Program) -> None:
        super().__init__(Names(), {})
        self._program = program
        self._functions: list[str] = []
        self._widths: set[int] = set()
        self._outer: list[Node] = []
        self._sizes = [size(name) for name in program.sizes]
        self._scratch = {
            t for s in descendants(program.body) if isinstance(s, For) for t in s.scratch
        }
        self._slots: dict[Tensor, int] = {}
        self._statements = list(descendants(program.body))
        blocks = sum(isinstance(statement, StageBody) for statement in self._statements)
        self._linkage = "TG_APART" if blocks > _MOST_INLINED_BLOCKS else "static"
        self._can_fail = self._threaded = self._in_threads = False

    def source(self) -> str:
        program, spell = self._program, self.spell
        declarations = []
        given = (*program.inputs, *program.constants)
        for number, tensor in enumerate((*given, *program.results)):
            name, kind = spell.array(tensor), "const " * (number < len(given)) + _pointer(tensor)
            declarations.append(Line(f"{kind}{name} = buffers[{number}];", defines=name))
        for number, node in enumerate(self._sizes):
            name = spell(node)
            declarations.append(Line(f"const int64_t {name} = sizes[{number}];", defines=name))
        spell.mentioned.clear()
        lines, _ = without_unused(declarations + self.body(program.body))
        count = len(self._slots)
        start = [
            "(void)buffers, (void)sizes, (void)threads, (void)fault;",
            *["if (threads <= 0) threads = tg_default_threads();"] * self._threaded,
            "int status = 0;",
            *[f"void *held[{count}] = {{NULL}};"] * bool(count),
            *(f"{_pointer(tensor)}{spell.array(tensor)};" for tensor in self._slots),
        ]
        end = [*[f"tg_release(held, {count});"] * bool(count), "return status;"]
        entry = [
            f"{_ENTRY} {{",
            *(f"    {line}" for line in start + lines),
            *["done:"] * self._can_fail,
            *(f"    {line}" for line in end),
            "}\n",
        ]
        return "\n\n".join([self._includes(), *self._functions, "\n".join(entry)])

    def _includes(self) -> str:
        nodes = walk(node for statement in self._statements for node in expressions(statement))
        primitives = [PRIMITIVES[node.op] for node in nodes if node.op in PRIMITIVES]
        many = sum(p.counts_as == "transcendental" for p in primitives) > _MOST_INLINED_CALLS
        lines = [*["#define TG_CALL_MATH"] * many, '#include "tegrad.h"']
        for lanes in sorted(self._widths - {1}):
            lines += [f"#define TG_LANES {lanes}", '#include "vector.h"']
        calls = any(isinstance(s, Call) for s in self._statements)
        return "\n".join(lines + ['#include "routines.h"'] * calls)

    def statement(self, statement: Statement) -> list[Line]:
        match statement:
            case loops.StageBody():
                return self._block(statement)
            case loops.For():
                self._outer.append(statement.axis)
                self.hints |= overlapping(statement, self._scratch)
                threaded = statement.parallel is not None or statement.scratch
                lines = self._threads(statement) if threaded else super().statement(statement)
                self._outer.pop()
                return lines
            case loops.Allocate(tensor):
                return self._allocate(tensor, "1")
            case loops.Free(tensor):
                return self._free(tensor)
            case loops.Call():
                return self._call(statement)
        return super().statement(statement)

    def _leave_if(self, test: str) -> str:
        self._can_fail = True
        return f"if ({test}) goto done;"

    def _elements(self, tensor: Tensor) -> str:
        extents = [self.spell(maximum(extent, 0), 12) for extent in tensor.extents]
        fixed = all(extent.op == "const" for extent in tensor.extents) and len(extents) > 1
        return "(int64_t)" * fixed + " * ".join(extents) or "1"

    def _allocate(self, tensor: Tensor, copies: str) -> list[Line]:
        name = self.spell.array(tensor)
        size = f"sizeof *{name}" if copies == "1" else f"{copies} * sizeof *{name}"
        count = self._elements(tensor) if copies == "1" else f"tg_padded({self._elements(tensor)})"
        failed = self._leave_if(f"!{name} && (status = {_OUT_OF_MEMORY})")
        slot = self._slots.setdefault(tensor, len(self._slots))
        return [self.line(f"{name} = tg_hold(held + {slot}, {count}, {size});"), Line(failed)]

    def _free(self, tensor: Tensor) -> list[Line]:
        return [
            Line(f"tg_release(held + {self._slots[tensor]}, 1); /* {self.spell.array(tensor)} */")
        ]

    def _threads(self, loop: For) -> list[Line]:
        """A loop whose steps are shared among threads. Each thread has its own scratch."""
        spell, lines = self.spell, []
        self._threaded |= loop.parallel is not None
        copies = "1" if loop.parallel is None else "threads"
        for tensor in loop.scratch:
            lines += self._allocate(tensor, copies)
        if loop.parallel is not None:
            test = "" if loop.parallel is TRUE else f" if ({spell(loop.parallel)})"
            lines.append(self.line(f"TG_PARALLEL_FOR({spell(loop.axis.args[1])},{test})"))
        head, own, shared = self.loop_head(loop), [], {}
        for tensor in loop.scratch if loop.parallel is not None else ():
            shared[tensor] = spell.array(tensor)
            name = spell.names((tensor, "own"), f"{shared[tensor]}_own")
            start = f"{shared[tensor]} + tg_thread() * tg_padded({self._elements(tensor)})"
            own.append(self.line(f"{_pointer(tensor)}{name} = {start};"))
            spell.redirected[tensor] = name
        outer, self._in_threads = self._in_threads, loop.parallel is not None
        body = self.body(loop.body)
        self._in_threads = outer
        spell.redirected.clear()
        lines += [head, *indented(own + body), Line("}")]
        if any(isinstance(statement, Call) for statement in descendants(loop.body)):
            lines.append(Line(self._leave_if("status")))
        return lines + [line for tensor in loop.scratch for line in self._free(tensor)]

    def _call(self, call: Call) -> list[Line]:
        spell = self.spell
        arrays = [spell.pointer(t, place_of(t, at).start) for t, at in call.operands + call.results]
        arguments = ", ".join([*arrays, *map(spell, call.parameters)])
        function = f"tg_{call.routine.name}_{tag(call.operands[0][0].dtype)}"
        if self._in_threads:
            return [self.line(f"if ({function}({arguments})) tg_raise(&status, {_OUT_OF_MEMORY});")]
        return [self.line(self._leave_if(f"(status = {function}({arguments}))"))]

    def _block(self, block: StageBody) -> list[Line]:
        """Restrict-qualified parameters let the compiler keep values in registers."""
        inner, arrays = Statements(Names(), self.hints), tensors_in(block.body)
        hinted = (hint for s in descendants(block.body) for hint in self.hints.get(id(s), ()))
        arrays |= {tensor: False for tensor, _ in hinted if tensor not in arrays}
        outside: list[tuple[str, str, Tensor | Node]] = [
            (
                "const " * (not written) + f"{_pointer(tensor)}restrict ",
                inner.spell.array(tensor),
                tensor,
            )
            for tensor, written in sorted(arrays.items(), key=lambda item: not item[1])
        ]
        outside += [("int64_t ", inner.spell(node), node) for node in self._sizes + self._outer]
        inner.spell.mentioned.clear()
        lines, used = without_unused(inner.body(block.body))
        self._widths |= inner.spell.widths
        outside = [entry for entry in outside if entry[1] in used]
        parameters = [kind + name for kind, name, _ in outside]
        arguments = [
            self.spell.array(thing) if isinstance(thing, Tensor) else self.spell(thing)
            for _, _, thing in outside
        ]
        checks = _fails(block.body)
        written = next((tensor.name for tensor in arrays if arrays[tensor]), "indices")
        name = self.spell.names(object(), identifier(f"{'check' if checks else 'write'}_{written}"))
        head = f"{name}({', '.join(parameters + ['int64_t *fault'] * checks) or 'void'})"
        self._functions.append(
            "\n".join(
                [
                    *comment(block.comment),
                    f"{self._linkage} {'int' if checks else 'void'} {head} {{",
                    *(f"    {line}" for line in lines + ["return 0;"] * checks),
                    "}",
                ]
            )
        )
        call = f"{name}({', '.join(arguments + ['fault'] * checks)})"
        return [self.line(self._leave_if(f"(status = {call})") if checks else f"{call};")]


def _pointer(tensor: Tensor) -> str:
    return f"{stored_type(tensor.dtype)} *"


def _fails(body: Body) -> bool:
    return any(isinstance(statement, loops.Fail) for statement in descendants(body))
