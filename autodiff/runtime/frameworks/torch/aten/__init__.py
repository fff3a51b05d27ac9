"""What each ATen operator is in `te`, one file for each family.

An operator has a rule, or is taken apart by PyTorch's own decomposition. Either way its gradient
is derived, so a rule is written to have PyTorch's slope at ties and kinks too.
"""

from autodiff.runtime.frameworks.torch.aten import (
    elementwise,
    indexing,
    layers,
    products,
    reductions,
    views,
)
from autodiff.runtime.frameworks.torch.aten.decompositions import decomposition_of
from autodiff.runtime.frameworks.torch.aten.table import rule_of

__all__ = [
    "decomposition_of", "elementwise", "indexing", "layers", "products", "reductions", "rule_of",
    "views",
]  # fmt: skip
