"""Derivatives of tensor expressions."""

from autodiff.forward import jvp
from autodiff.reverse import differentiate

__all__ = ["differentiate", "jvp"]
