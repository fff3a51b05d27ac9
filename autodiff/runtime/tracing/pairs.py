"""Complex arrays as the pairs of reals that operations take and give.

PyTorch and JAX differentiate these conversions themselves, so each gets the gradient that its own
convention asks for. The two differ by a conjugate.
"""

import sys
from typing import Any

import numpy as np

from autodiff.runtime.tracing.arrays import family_of, is_complex
from te.ir.complex_tensors import array_from_pairs, array_to_pairs


def to_pairs(array: Any) -> Any:
    """A real array stays as it is."""
    if not is_complex(array):
        return array
    if family_of(array) == "torch":
        return sys.modules["torch"].view_as_real(array.resolve_conj())
    if family_of(array) == "jax":
        return sys.modules["jax"].numpy.stack([array.real, array.imag], -1)
    return array_to_pairs(np.asarray(array))


def from_pairs(pairs: Any) -> Any:
    if family_of(pairs) == "torch":
        return sys.modules["torch"].view_as_complex(pairs)
    if family_of(pairs) == "jax":
        return sys.modules["jax"].lax.complex(pairs[..., 0], pairs[..., 1])
    if family_of(pairs) == "autodiff":
        return pairs._as_complex()
    return array_from_pairs(pairs)
