"""The compiled model."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from lowbeam import _native
from lowbeam._convention import CallingConvention
from lowbeam._native import Error


class Engine:
    """A compiled model, made by `lowbeam.compile` or `lowbeam.load`.

    It owns a copy of the weights, and the state of the buffers that the model writes to.
    Calls release the GIL; calls from several threads take turns.
    """

    def __init__(self, native: _native.Engine) -> None:
        self._native = native
        self._convention = CallingConvention(native.calling_convention)
        self._written = native.written_inputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes what the model takes, and returns what it returns.

        The result holds torch tensors if any input is one, and NumPy arrays otherwise. It carries no gradients.
        """
        inputs = self._convention.tensors(args, kwargs)
        torch = sys.modules.get("torch")
        has_torch = has_numpy = False
        arrays = []
        for (name, kind, value), is_written in zip(inputs, self._written, strict=False):
            if kind == "tensor" and (capsule := _capsule_of(torch, value)) is not None:
                has_torch = True
                arrays.append(capsule)
            elif kind == "number":
                arrays.append(_from_integer(name, value))
            elif torch is not None and isinstance(value, torch.Tensor):
                has_torch = True
                arrays.append(_from_torch(name, value, kind == "complex", is_written))
            else:
                has_numpy = True
                arrays.append(_from_numpy(name, value, kind == "complex", is_written))
        return self._convention.result(self._native.run(arrays, has_torch or (torch is not None and not has_numpy)))

    def state(self) -> dict[str, Any]:
        """A copy of each buffer that the model writes to: a torch tensor if torch is imported, else a NumPy array."""
        return self._native.state("torch" in sys.modules)

    def reset_state(self, values: Mapping[str, Any] | None = None) -> None:
        """Sets those buffers to `values`, and any that it leaves out to what they were at export."""
        self._native.reset_state({str(name): value for name, value in (values or {}).items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an engine file, which suits any processor and every later release. Its state is that at export."""
        self._native.save(os.fsencode(path))

    @property
    def threads(self) -> int:
        return self._native.threads

    def __repr__(self) -> str:
        return f"<lowbeam.Engine ({', '.join(self._native.input_types)})>"


def _capsule_of(torch: Any, value: Any) -> Any:
    """The quickest way in, for an ordinary tensor. None for anything that needs a closer look."""
    if torch is None or type(value) is not torch.Tensor or not value.is_cpu or value.is_complex() or value.is_neg():
        return None
    try:
        return torch.to_dlpack(value)
    except (BufferError, RuntimeError):
        return None


def _from_integer(name: str, value: Any) -> Any:
    if not isinstance(value, int | np.integer) or not -(2**63) <= value < 2**63:
        raise Error(f"input {name!r} must be an int of up to 64 bits, not {type(value).__name__}")
    return np.array(value, np.int64)


def _from_torch(name: str, tensor: Any, is_complex: bool, is_written: bool) -> Any:
    if not tensor.is_cpu:
        raise Error(f"input {name!r} is on {tensor.device}, but the engine runs on the CPU; move it there")
    if is_complex != tensor.is_complex():
        raise Error(f"input {name!r} is {tensor.dtype}, but must be {'complex' if is_complex else 'real'}")
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_neg() or (is_complex and tensor.is_conj()):
        if is_written:
            raise Error(f"the model writes to input {name!r}, which is a negated or conjugated view; pass a clone")
        tensor = tensor.resolve_neg().resolve_conj()
    return sys.modules["torch"].view_as_real(tensor) if is_complex else tensor


def _from_numpy(name: str, value: Any, is_complex: bool, is_written: bool) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise Error(f"input {name!r} must be a torch tensor or a NumPy array, not {type(value).__name__}")
    array = np.asarray(value)
    if is_complex != (array.dtype.kind == "c"):
        raise Error(f"input {name!r} is {array.dtype}, but must be {'complex' if is_complex else 'real'}")
    # The engine takes strides that count whole elements forwards, in the machine's own byte order.
    if not (array.dtype.isnative and array.flags.aligned and all(stride >= 0 for stride in array.strides)):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if is_written and (array is not value or not array.flags.writeable):
        raise Error(f"the model writes to input {name!r}, which must be a plain, writeable array; pass a copy")
    return array[..., None].view(array.real.dtype) if is_complex else array
