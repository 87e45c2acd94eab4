"""Accepts ids and masks in another integer dtype than the example's, as tokenizers and NumPy often produce them."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

_CONVERTIBLE_FROM = {"bool": ("uint8", "int8", "int16", "int32", "int64"), "int32": ("int64",), "int64": ("int32",)}


def converted(value: Any, dtype: str) -> Any:
    """Converts `value` to `dtype`. Returns it unchanged if its dtype is not convertible or an element does not fit."""
    if str(getattr(value, "dtype", "")).removeprefix("torch.") not in _CONVERTIBLE_FROM.get(dtype, ()):
        return value
    is_numpy = isinstance(value, np.ndarray | np.generic)
    result = value.astype(dtype) if is_numpy else value.to(getattr(sys.modules["torch"], dtype))
    return result if (result == value).all() else value
