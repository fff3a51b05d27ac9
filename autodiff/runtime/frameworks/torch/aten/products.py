"""Matrix products, distances and linear algebra."""

from collections.abc import Callable
from typing import Any

import te
from autodiff.runtime.frameworks.torch.aten.reductions import norm_finished, norm_of, root
from autodiff.runtime.frameworks.torch.aten.table import Result, require, rule, widened
from te import ops
from te.frontend.broadcasting import broadcast_read
from te.ir.tensor import Tensor
from te.ops.indexing import compute, over


@rule("mm.default bmm.default mv dot vdot")
def _product(out: Result, a: Tensor, b: Tensor) -> Tensor:
    return ops.matmul(a, b)


def _added_to(multiply: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def added(
        out: Result, x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
    ) -> Tensor:
        """If beta is 0, x is not read, so its NaNs do not spread."""
        term = multiply(widened(a), widened(b))
        if isinstance(beta, int | float) and beta == 0:
            return out.of(lambda *i: term[i] * alpha)
        return out.of(lambda *i: term[i] * alpha + broadcast_read(x, i) * beta)

    return added


rule("addmm.default addmv baddbmm.default")(_added_to(ops.matmul))
rule("addbmm")(_added_to(lambda a, b: ops.einsum("bik,bkj->ij", a, b)))
rule("addr")(_added_to(lambda a, b: ops.einsum("i,j->ij", a, b)))


@rule("trace")
def _trace(out: Result, x: Tensor) -> Tensor:
    k = over(te.min(*x.shape), "k")
    return out.of(lambda: te.sum(x[k, k], k))


@rule("_trilinear")
def _trilinear(out: Result, a: Tensor, weight: Tensor, b: Tensor, *layout: Any) -> Tensor:
    require(layout[:4] == ([1, 3], [0], [1, 2], [2, 3]), "it is not that of torch.bilinear")
    return ops.einsum("ni,oij,nj->no", a, weight, b)


@rule("_cdist_forward")
def _cdist(out: Result, a: Tensor, b: Tensor, order: float, mode: Any) -> Tensor:
    k = over(a.shape[-1], "k")

    def total(*index: Any) -> Any:
        *batch, i, j = index
        gap = broadcast_read(a, (*batch, i, k)) - broadcast_read(b, (*batch, j, k))
        return norm_of(gap, [k], order)

    require(order != float("inf"), "PyTorch gives each tie the whole gradient")
    return norm_finished(out, compute(out.shape, total, out.name), order)


@rule("_euclidean_dist")
def _euclidean_distance(out: Result, a: Tensor, b: Tensor) -> Tensor:
    inner = ops.einsum("...ik,...jk->...ij", a, b)
    left, right = (ops.sum(x * x, -1) for x in (a, b))

    def element(*index: Any) -> Any:
        *batch, i, j = index
        return root(left[(*batch, i)] + right[(*batch, j)] - 2 * inner[index])

    return out.of(element)


@rule("dist")
def _distance(out: Result, a: Tensor, b: Tensor, order: Any) -> Tensor:
    gap = widened(a) - widened(b)
    loops = [over(extent) for extent in gap.shape]
    return norm_finished(out, compute((), lambda: norm_of(gap[loops], loops, order), "dist"), order)
