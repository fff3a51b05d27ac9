"""Derivatives of tensor expressions."""

from autodiff.forward import jvp
from autodiff.reverse import differentiate
from autodiff.runtime.check import check_grad
from autodiff.runtime.custom import custom_op
from autodiff.runtime.recorded import tensor

__all__ = ["check_grad", "custom_op", "differentiate", "jvp", "tensor"]
