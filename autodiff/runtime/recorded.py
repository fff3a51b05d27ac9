"""The name under which pickles of format 1 find `autodiff.tensor`."""

from autodiff.runtime.eager.tensor import tensor

__all__ = ["tensor"]
