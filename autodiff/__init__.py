"""Derivatives of tensor expressions."""

from typing import TYPE_CHECKING

from autodiff.forward import jvp
from autodiff.reverse import differentiate
from te.lazy import on_first_use

if TYPE_CHECKING:
    from autodiff.runtime.check import check_grad
    from autodiff.runtime.custom import custom_op
    from autodiff.runtime.recorded import tensor
else:
    __getattr__ = on_first_use(
        globals(),
        {
            "check_grad": "autodiff.runtime.check",
            "custom_op": "autodiff.runtime.custom",
            "tensor": "autodiff.runtime.recorded",
        },
    )

__all__ = ["check_grad", "custom_op", "differentiate", "jvp", "tensor"]
