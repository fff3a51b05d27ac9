"""Derivatives of tensor expressions."""

from typing import TYPE_CHECKING

from te.core.collector import collecting_rarely
from te.lazy import on_first_use

with collecting_rarely():  # beside PyTorch's heap, one full collection takes as long as the import
    import autodiff.implicit  # noqa: F401 (it gives fixed points their gradient)
    from autodiff.forward import jvp
    from autodiff.reverse import differentiate

if TYPE_CHECKING:
    from autodiff.runtime.custom import custom_op
    from autodiff.runtime.eager.tensor import tensor
    from autodiff.runtime.frameworks.torch.importer import from_torch
    from autodiff.runtime.gradcheck.check import check_grad
else:
    __getattr__ = on_first_use(
        globals(),
        {
            "check_grad": "autodiff.runtime.gradcheck.check",
            "custom_op": "autodiff.runtime.custom",
            "from_torch": "autodiff.runtime.frameworks.torch.importer",
            "tensor": "autodiff.runtime.eager.tensor",
        },
    )

__all__ = ["check_grad", "custom_op", "differentiate", "from_torch", "jvp", "tensor"]
