"""Whether gradients are linear in their heads, which forward mode needs in order to transpose them.

Each value is classed by its form: zero, constant in the heads, linear in them, or none of these.

    g * x + 0   is linear      g + 1,  abs(g),  g * g,  x if g > 0 else 0   are not
"""

from collections.abc import Collection, Mapping, Sequence
from enum import IntFlag

from te.core import dtypes
from te.core.nodes import Node, const, is_const, rewrite, walk, with_args
from te.core.primitives import rebuild
from te.core.reductions import Reduction
from te.ir.graph import stages_of, tensors_of
from te.ir.rules import ImplicitRule, innermost_rule
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor


class _Form(IntFlag):
    """That of a sum is the union of those of its terms."""

    ZERO = 0
    CONSTANT = 1
    LINEAR = 2
    OTHER = 3


_ADDITIVE = ("add", "sub", "neg", "cast", "exact", *dtypes.ROUNDINGS)


def nonlinear_heads(gradients: Sequence[Tensor], heads: Sequence[Tensor]) -> list[Tensor]:
    """The heads of the first gradient that is not linear, if there is one.

    A test that only keeps a zero from meeting NaN, as in `g / x if g != 0 else 0`, is linear. Such
    tests are removed from `gradients`, whose transpose has no head to test.
    """
    analysis = _Analysis(gradients, heads)
    for gradient in gradients:
        if _Form.CONSTANT in analysis.tensors[gradient]:
            read = set(tensors_of([gradient]))
            return [head for head in heads if head in read] or list(heads)
    analysis.drop_zero_tests()
    return []


def _opaque(forms: Collection[_Form]) -> _Form:
    """Of any function of values with these forms."""
    return _Form.OTHER if any(_Form.LINEAR in form for form in forms) else _Form.CONSTANT


def _product(left: _Form, right: _Form) -> _Form:
    if not left or not right:
        return _Form.ZERO
    return right if left is _Form.CONSTANT else left if right is _Form.CONSTANT else _Form.OTHER


def _chosen(form: _Form, choosers: Collection[_Form]) -> _Form:
    """Of a value that conditions, indices or bounds with these forms select."""
    return _product(form, _opaque(choosers))


class _Analysis:
    def __init__(self, gradients: Sequence[Tensor], heads: Sequence[Tensor]) -> None:
        self.tensors = {tensor: _initial_form(tensor) for tensor in tensors_of(gradients)}
        self.tensors.update(dict.fromkeys(heads, _Form.LINEAR))
        stages = stages_of(gradients)
        while sum(map(self._update, stages)):  # recurrences need several rounds
            pass

    def _update(self, stage: Stage) -> bool:
        before = [self.tensors[tensor] for tensor in stage.outputs]
        forms = self._forms(stage.nodes(), {})
        rule = stage.outputs[0].rule
        if rule and isinstance(innermost_rule(rule), ImplicitRule):
            # An adjoint is linear in its head, though the steps that found it are not.
            is_linear = any(_Form.LINEAR in self.tensors.get(dep, _Form.ZERO) for dep in rule.deps)
            self.tensors[stage.outputs[0]] = _Form.LINEAR if is_linear else _Form.CONSTANT
        elif isinstance(stage, Nest):
            for write in stage.writes:
                self.tensors[write.tensor] |= self._written(write, forms)
        else:
            first, *others = (forms[node] for node in (*stage.operands, *stage.parameters))
            form = _chosen(first, others) if stage.routine.is_linear else _opaque(forms.values())
            for tensor in stage.outputs:
                self.tensors[tensor] |= form
        return before != [self.tensors[tensor] for tensor in stage.outputs]

    @staticmethod
    def _written(write: Write, forms: Mapping[Node, _Form]) -> _Form:
        form = forms[write.value]
        if form and write.combine not in ("set", "sum"):
            form = _opaque([form])
        return _chosen(form, [forms[node] for node in (*write.axes, *write.index, write.guard)])

    def _forms(self, roots: Sequence[Node], given: Mapping[Node, _Form]) -> dict[Node, _Form]:
        forms = dict(given)
        for node in walk(roots, lambda n: n not in given):
            if node not in given:
                forms[node] = self._form(node, forms)
        return forms

    def _form(self, node: Node, forms: Mapping[Node, _Form]) -> _Form:
        op, args = node.op, [forms[arg] for arg in node.args]
        if op == "const":
            return _Form.CONSTANT if node.data else _Form.ZERO
        if op == "load":
            return _chosen(self.tensors[node.data], args)
        if op in ("cast", "stop_gradient") and not args[0]:
            return _Form.ZERO
        if not dtypes.is_float(node.dtype):
            return _opaque(args)
        if op in _ADDITIVE or (op == "power" and is_const(node.args[1], 1)):
            return args[0] if op == "power" else args[0] | args[-1]
        if op in ("mul", "mulz"):
            return _product(*args)
        if op == "div":
            return _chosen(args[0], args[1:])
        if op == "select":
            branch = self._behind_zero_test(node, forms)
            return _chosen(args[1] | args[2], args[:1]) if branch is None else args[branch]
        return self._reduced(Reduction.of(node), forms) if op == "reduce" else _opaque(args)

    def _reduced(self, parts: Reduction, forms: Mapping[Node, _Form]) -> _Form:
        values, combiner = [forms[value] for value in parts.values], parts.fold.combiner
        form = values[0] if parts.fold.kind == "sum" else _opaque(values)
        if combiner:
            starts = self._forms(combiner.identity, {})
            states = [starts[node] for node in combiner.identity]
            parameters = [node for node in walk(combiner.results) if node.op == "parameter"]
            for _ in range(2 * len(states)):  # each state can rise twice
                found = self._forms(
                    combiner.results, {node: (states + values)[node.data] for node in parameters}
                )
                states = [old | found[n] for old, n in zip(states, combiner.results, strict=True)]
            form = states[parts.fold.component]
        return _chosen(form, [forms[node] for node in (parts.guard, *parts.axes)])

    def _behind_zero_test(self, select: Node, forms: Mapping[Node, _Form]) -> int | None:
        """The place of `f(g)` in `f(g) if g != 0 else 0`, where `f(0)` is 0 anyway."""
        test = select.args[0]
        if test.op not in ("eq", "ne") or _Form.LINEAR not in forms[test]:
            return None
        zero, tested = sorted(test.args, key=lambda side: forms[side])
        if forms[zero] or forms[tested] is not _Form.LINEAR:
            return None
        place, nothing = 1 if test.op == "ne" else 2, const(0, tested.dtype)
        branches = rewrite(select.args[1:], rebuild, lambda n: nothing if n is tested else None)
        at_zero = self._forms(branches, {})
        return None if any(at_zero[branch] for branch in branches) else place

    def drop_zero_tests(self) -> None:
        def without_tests(roots: list[Node]) -> list[Node]:
            forms = self._forms(roots, {})

            def rule(old: Node, args: tuple[Node, ...]) -> Node:
                place = self._behind_zero_test(old, forms) if old.op == "select" else None
                return with_args(old, args) if place is None else args[place]

            return rewrite(roots, rule)

        linear = [tensor for tensor, form in self.tensors.items() if form is _Form.LINEAR]
        stages = {stage for tensor in linear for stage in tensor.stages}
        known = {stage for stage in stages if all(t in self.tensors for t in stage.reads)}
        changed = {stage: stage.map(without_tests) for stage in known}
        for tensor in {tensor for stage in known for tensor in stage.outputs}:
            tensor.stages = tuple(changed.get(stage, stage) for stage in tensor.stages)


def _initial_form(tensor: Tensor) -> _Form:
    given = tensor.is_placeholder or (tensor.data is not None and tensor.data.any())
    return _Form.CONSTANT if given else _Form.ZERO
