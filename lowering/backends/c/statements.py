"""The statements of a nest in C."""

from lowering.backends.c.expressions import Expressions, lanes_of
from lowering.backends.c.lines import Line, indented
from lowering.backends.c.prefetching import upcoming
from lowering.backends.c.stores import Stores, record_stores
from lowering.backends.c.streams import Hints
from lowering.backends.c.text import value_type
from lowering.ir import loops
from lowering.ir.loops import Body, Statement, Store, lane_of
from lowering.ir.places import place_of, split_load
from te.core.nodes import TRUE, Node
from te.core.primitives import apply


class Statements(Stores):
    """A function that checks indices is given the `status` of its check `first_check`."""

    def __init__(self, spell: Expressions, hints: Hints, first_check: int | None = None) -> None:
        super().__init__(spell)
        self.hints, self._first_check = hints, first_check or 0

    def body(self, body: Body) -> list[Line]:
        outer, lines = dict(self.spell.named), list[Line]()
        runs = {position: run for run in record_stores(body) for position in run}
        for position, statement in enumerate(body):
            if position not in runs:
                lines += self.statement(statement)
            elif position == max(runs[position]):
                fields = (body[at] for at in runs[position])
                lines += self.store_record([s for s in fields if isinstance(s, Store)])
        self.spell.named = outer
        return lines

    def nested(self, head: Line, body: Body) -> list[Line]:
        return [head, *indented(self.body(body)), Line("}")]

    def loop_head(self, loop: loops.For) -> Line:
        spell, (lo, hi) = self.spell, loop.axis.args
        name = spell.name(loop.axis.data, loop.axis.data.name)
        if loop.goes_on is not None:
            steps = f"{name} = 0;; {name}++"
        elif loop.reverse:
            steps = f"{name} = {spell(hi, 10)} - 1; {name} >= {spell(lo, 10)}; {name}--"
        else:
            steps = f"{name} = {spell(lo)}; {name} < {spell(hi, 10)}; {name}++"
        return self.line(f"for (int64_t {steps}) {{")

    def statement(self, statement: Statement) -> list[Line]:
        spell = self.spell
        match statement:
            case loops.For():
                head, *rest = self.nested(self.loop_head(statement), statement.body)
                if statement.goes_on is not None:
                    rest.insert(-1, self.line(f"    if (!{spell(statement.goes_on)}) break;"))
                return [head, *indented(self._hints(statement)), *rest]
            case loops.If(condition, body):
                lanes = lanes_of(condition)
                test = spell(condition)
                test = spell.call("any", "bool", lanes, test) if lanes > 1 else test
                return self.nested(self.line(f"if ({test}) {{"), body)
            case loops.Let(value):
                return {"rows": self._rows, "fields": self._fields}.get(value.op, self.let)(value)
            case loops.Declare(total, start):
                text = spell.widened(start, lanes_of(total))
                kind = value_type(total.dtype, lanes_of(total))
                return [self.line(f"{kind} {self.name(total, 'total')} = {text};")]
            case loops.Accumulate():
                return self._accumulate(statement)
            case loops.Store():
                return self.store(statement)
        assert isinstance(statement, loops.Fail)
        details = enumerate(statement.details)
        lines = [self.line(f"fault[{k}] = {spell(value)};") for k, value in details]
        later = statement.number - self._first_check
        return [*lines, Line(f"return status + {later};" if later else "return status;")]

    def _hints(self, loop: loops.For) -> list[Line]:
        spell, lines = self.spell, []
        for tensor, index in (*upcoming(loop), *self.hints.get(id(loop), ())):
            array, offset = spell.array(tensor), spell(place_of(tensor, index).start)
            lines.append(self.line(f"tg_prefetch({array}, {offset}, sizeof *{array});"))
        return lines

    def _rows(self, rows: Node) -> list[Line]:
        lanes, texts = lanes_of(rows), [self.spell(row) for row in rows.args]
        name = self.name(rows, "rows")
        head = self.line(f"{value_type(rows.dtype, lanes)} {name}[] = {{")
        transpose = self.spell.call("transpose", rows.dtype, lanes, name)
        return [head, *(Line(f"    {text},") for text in texts), Line("};"), Line(f"{transpose};")]

    def _fields(self, fields: Node) -> list[Line]:
        first, lane, count = fields.args[0], lane_of(fields), len(fields.args)
        assert lane is not None
        (condition, index), lanes = split_load(first), lanes_of(lane)
        place, name = place_of(first.data, index), self.name(fields, "fields")
        if place.step == count and condition is TRUE:
            function, where = "load_fields", [self.spell.pointer(first.data, place.start)]
        else:
            function = "gather_fields"
            where = self.spell.scattered(first.data, place, lane, condition)
        head = Line(f"{value_type(fields.dtype, lanes)} {name}[{count}];")
        return [head, self.run(function, fields.dtype, lanes, name, count, *where)]

    def _accumulate(self, statement: loops.Accumulate) -> list[Line]:
        spell, guard, lines = self.spell, statement.guard, []
        texts = []
        for total, value in zip(statement.totals, statement.values, strict=True):
            lanes = lanes_of(total)
            if guard is not TRUE and value.op == "fma" and lanes > 1:
                operands = (spell.widened(node, lanes) for node in (guard, *value.args))
                texts.append(spell.call("fma_if", total.dtype, lanes, *operands))
            else:
                texts.append(spell.widened(apply("select", guard, value, total), lanes))
        if len(texts) > 1:
            for position, total in enumerate(statement.totals):
                name, kind = self.fresh("next"), value_type(total.dtype, lanes_of(total))
                lines.append(self.line(f"const {kind} {name} = {texts[position]};"))
                texts[position] = name
        pairs = zip(statement.totals, texts, strict=True)
        return lines + [self.line(f"{spell(total)} = {text};") for total, text in pairs]
