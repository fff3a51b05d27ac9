"""Share a program's calls out between kernels and PyTorch.

    a = exp(x);  b = fft(a);  c = sin(a);  d = abs(b);  y = c * d
becomes
    kernel(exp, sin);  fft;  kernel(abs, mul)

Views and fills belong to no step. Each kernel has its own copy of those that it reads through, and
PyTorch takes those that it or the caller needs, so that results share memory as they would have.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from autodiff.runtime.frameworks.torch.graph import Call, Value, needed_calls
from autodiff.runtime.frameworks.torch.pieces import is_piece
from autodiff.runtime.frameworks.torch.repeats import elements, first_of_each_part
from autodiff.runtime.frameworks.torch.symbols import example
from autodiff.runtime.frameworks.torch.translation import refusals

_MOST_CALLS_IN_KERNEL = 512
_MOST_OPERANDS = 128  # of one call, such as `stack`, whose every operand is a branch in a loop
_OPEN_TIES = frozenset(("aten.topk", "aten.kthvalue"))
_PARTS = frozenset(f"aten.{name}" for name in ("select", "slice", "unbind", "split"))


@dataclasses.dataclass(eq=False)
class Region:
    """The calls of one kernel."""

    calls: list[Call] = dataclasses.field(default_factory=list)
    inputs: list[Value] = dataclasses.field(default_factory=list)
    outputs: list[Value] = dataclasses.field(default_factory=list)


Step = Region | Call


def live_calls(calls: Sequence[Call], results: Iterable[Value]) -> tuple[list[Call], set[Value]]:
    """A check is kept, and so is a random draw, as it moves the generator on."""
    return needed_calls(calls, results, lambda call: call.is_random or not call.values)


def left_to_pytorch(calls: Sequence[Call], used: Collection[Value]) -> dict[Call, str]:
    """The calls that no kernel should have, each with the reason."""
    reasons = {}
    for call in calls:
        if call.name in _OPEN_TIES:
            reasons[call] = "only PyTorch knows which of equal elements it chooses"
        elif len(call.operands) > _MOST_OPERANDS:
            reasons[call] = f"it has more than {_MOST_OPERANDS} operands"
    others = [call for call in calls if call not in reasons]
    return reasons | {call: refusal.why for call, refusal in refusals(others, used).items()}


def partition(
    calls: Sequence[Call], results: Sequence[Value], theirs: Collection[Call]
) -> list[Step]:
    """The steps that compute `results`, in order, with `theirs` left to PyTorch."""
    # The caller may ask for the gradient by a result, so what reads one must do so in autograd.
    read = {value for call in calls for value in call.operands}
    exposed = {value for value in results if value.requires_grad and value in read}
    theirs = {*theirs, *(v.call for v in exposed if v.call is not None and v.call.is_view)}
    floating = {c for c in calls if c not in theirs and (c.is_view or not c.operands)}
    steps = _grouped([call for call in calls if call not in floating], theirs, floating, exposed)
    return _completed(steps, results, floating)


def _grouped(
    calls: list[Call], theirs: Collection[Call], floating: set[Call], exposed: set[Value]
) -> list[Step]:
    """A call of PyTorch's goes before the open region if it can, and otherwise waits behind it."""
    steps: list[Step] = []
    region, waiting = Region(), list[Call]()
    inside, later = set[Value](), set[Value]()  # made by the region, and not to be read by it
    cuts = first_of_each_part(calls)
    for call in calls:
        sources = {_views_to_source(value, floating)[-1] for value in call.operands}
        is_ours = call not in theirs
        is_full = len(region.calls) >= _MOST_CALLS_IN_KERNEL
        if call in cuts or (is_ours and (is_full or not later.isdisjoint(sources))):
            steps += [region, *waiting]
            region, waiting, inside, later = Region(), [], set(), set()
        if is_ours:
            region.calls.append(call)
            inside.update(call.values)
            later.update(exposed.intersection(call.values))
        elif sources & (inside | later) or (call.is_random and any(c.is_random for c in waiting)):
            waiting.append(call)
            later.update(call.values)
        else:
            steps.append(call)
    return [s for s in (*steps, region, *waiting) if isinstance(s, Call) or s.calls]


def _views_to_source(value: Value, floating: set[Call]) -> list[Value]:
    """`value`, what it is a view of, and so on to the tensor that holds the elements."""
    chain = [value]
    while value.call is not None and value.call in floating and value.call.operands:
        chain.append(value := value.call.operands[0])
    return chain


def _completed(steps: list[Step], results: Sequence[Value], floating: set[Call]) -> list[Step]:
    """With the views and fills put in, and each region's inputs and outputs listed."""
    completed: list[Step] = []
    taken, needed = set[Call](), set[Value]()

    def provide(values: Iterable[Value]) -> None:
        for value in values:
            needed.add(value)
            if value.call is not None and value.call in floating and value.call not in taken:
                taken.add(value.call)
                provide(value.call.operands)
                completed.append(value.call)

    for step in steps:
        if isinstance(step, Region):
            _take_floating(step, floating)
        provide(step.inputs if isinstance(step, Region) else step.operands)
        completed.append(step)
    provide(results)
    for step in completed:
        if isinstance(step, Region):
            own = (call for call in step.calls if call not in floating)
            step.outputs = [value for call in own for value in call.values if value in needed]
    return completed


def _take_floating(region: Region, floating: set[Call]) -> None:
    calls, inputs = dict[Call, None](), dict[Value, None]()
    made = {value for call in region.calls for value in call.values}
    parts = _small_parts(region, floating, made)

    def take(call: Call) -> None:
        for value in call.operands:
            if value.call is not None and value.call in floating and value not in parts:
                if value.call not in calls:
                    take(value.call)
            elif value not in made and value.constant is None:
                inputs[value] = None
        calls[call] = None

    for call in region.calls:
        take(call)
    region.calls, region.inputs = list(calls), list(inputs)


def _small_parts(region: Region, floating: set[Call], made: set[Value]) -> set[Value]:
    """Slices of tensors of which the region reads little, as one step's of a sequence.

    As inputs they leave the kernel the same at each step, and its gradient as small as they are.
    """
    reads: dict[Value, Value] = {}  # what is read of a tensor from outside, and that tensor
    for value in (x for call in region.calls for x in call.operands):
        *views, whole = _views_to_source(value, floating)
        if whole not in made and whole.call not in floating:
            parts = (view for view in reversed(views) if _may_be_input(view, elements(view), whole))
            reads[next(parts, whole)] = whole
    covered: Counter[Value] = Counter()
    for view, whole in reads.items():
        covered[whole] += elements(view)
    return {view for view, whole in reads.items() if _may_be_input(view, covered[whole], whole)}


def _may_be_input(view: Value, elements_read: int, whole: Value) -> bool:
    if view is whole or view.call is None or view.call.name not in _PARTS:
        return False
    if memory_order(view) is not None:
        return 2 * elements_read <= elements(whole)
    # It is copied for the kernel, so it must be a smaller share.
    return is_piece(view.call) and 4 * elements_read <= elements(whole)


def memory_order(value: Value) -> list[int] | None:
    """The axes from outermost to innermost, if the elements fill their memory."""
    sizes, strides = (list(map(example, numbers)) for numbers in (value.shape, value.strides))
    long = [axis for axis, size in enumerate(sizes) if size > 1]
    ordered, expected = sorted(long, key=lambda axis: -strides[axis]), 1
    for axis in reversed(ordered):
        if strides[axis] != expected:
            return None
        expected *= sizes[axis]
    moved = iter(ordered)
    return [next(moved) if axis in long else axis for axis in range(len(sizes))]
