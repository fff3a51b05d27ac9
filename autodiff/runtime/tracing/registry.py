"""The living custom ops by token, as a graph of `torch.compile` can hold only a string."""

import weakref
from typing import Any

by_token: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
