"""The gradient of a fixed point, by the implicit function theorem.

With z = f(z, p), the adjoint u is itself a fixed point, and no step of either is stored:

    u = dz + (df/dz)^T u          dp = (df/dp)^T u

Both are written in te, so they can be differentiated in turn.
"""

from collections.abc import Sequence

from autodiff.reverse import pullback
from te.core import dtypes
from te.frontend.fixed_point import solve, split
from te.frontend.states import States
from te.frontend.while_loops import Limit
from te.ir.rules import ImplicitRule
from te.ir.tensor import Tensor


def pull_implicit(rule: ImplicitRule, head: Tensor) -> list[Tensor | None]:
    heads = split(head, [z.like(f"d{z.name}", dtypes.computed_as(z.dtype)) for z in rule.states])
    boundary = [*rule.states, *rule.deps]

    def step(adjoints: Sequence[Tensor]) -> list[Tensor]:
        fed_back = pullback(rule.images, rule.states, adjoints, boundary)
        return [
            given + part.astype(given.dtype) for given, part in zip(heads, fed_back, strict=True)
        ]

    message = f"The gradient of {rule.message[0].lower()}{rule.message[1:]}"
    limit = Limit(rule.max_steps, message, rule.site, rule.size)
    adjoints = solve(States(heads, "adjoint"), step, rule.tolerance, limit, is_linear=True)
    return [*pullback(rule.images, rule.deps, adjoints, boundary)]


ImplicitRule.differentiator = pull_implicit
