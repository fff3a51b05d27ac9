"""The operators that PyTorch's own decompositions take apart.

They are listed, as a decomposition promises the operator's values and not its gradient: at 0, that
of a norm is NaN where the norm's is 0. One belongs here once it passes `make test-op-db`.
"""

from collections.abc import Callable
from typing import Any

from torch._decomp import decomposition_table

_DECOMPOSED = frozenset(
    """
    channel_shuffle pixel_shuffle pixel_unshuffle rot90 im2col col2im block_diag linalg_cross
    mvlgamma renorm _unsafe_masked_index
    _unsafe_masked_index_put_accumulate max_unpool2d max_unpool3d isin heaviside logspace
    _weight_norm_interface _fused_rms_norm
    _softmax_backward_data _log_softmax_backward_data native_layer_norm_backward gelu_backward
    silu_backward elu_backward leaky_relu_backward hardtanh_backward mish_backward
    native_dropout_backward mse_loss_backward embedding_dense_backward unfold_backward
    """.split()  # noqa: SIM905
)


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    is_listed = op.namespace == "aten" and op._opname in _DECOMPOSED
    return decomposition_table.get(op) if is_listed else None
