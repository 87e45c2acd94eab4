"""The compiled model."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from lowbeam import _native
from lowbeam._convention import CallingConvention
from lowbeam._native import Error


class Engine:
    """A compiled model, made by `lowbeam.compile` or `lowbeam.load`.

    It owns a copy of the weights. Calls release the GIL; calls from several threads take turns.
    """

    def __init__(self, native: _native.Engine) -> None:
        self._native = native
        self._convention = CallingConvention(native.calling_convention)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes what the model takes, and returns what it returns.

        The result holds torch tensors if any input is one, and NumPy arrays otherwise. It carries no gradients.
        """
        inputs = self._convention.tensors(args, kwargs)
        torch = sys.modules.get("torch")
        gives_torch = torch is not None and not inputs
        arrays = []
        for name, value in inputs:
            if torch is not None and isinstance(value, torch.Tensor):
                gives_torch = True
                arrays.append(_from_torch(name, value))
            else:
                arrays.append(_from_numpy(name, value))
        return self._convention.result(self._native.run(arrays, gives_torch))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an engine file, which suits any processor and every later release."""
        self._native.save(os.fsencode(path))

    @property
    def threads(self) -> int:
        return self._native.threads

    def __repr__(self) -> str:
        return f"<lowbeam.Engine ({', '.join(self._native.input_types)})>"


def _from_torch(name: str, tensor: Any) -> Any:
    if not tensor.is_cpu:
        raise Error(f"input {name!r} is on {tensor.device}, but the engine runs on the CPU; move it there")
    return tensor.detach().resolve_neg() if tensor.requires_grad or tensor.is_neg() else tensor


def _from_numpy(name: str, value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise Error(f"input {name!r} must be a torch tensor or a NumPy array, not {type(value).__name__}")
    array = np.asarray(value)
    # The engine takes strides that count whole elements forwards, in the machine's own byte order.
    if array.dtype.isnative and array.flags.aligned and all(stride >= 0 for stride in array.strides):
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")
