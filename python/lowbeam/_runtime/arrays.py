"""From what the user passes to the arrays that the extension takes."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from lowbeam._native import Error, Mismatch

WeightSource: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any]"
Weights: TypeAlias = "WeightSource | list[WeightSource] | tuple[WeightSource, ...]"
WeightSources: TypeAlias = "list[tuple[bytes, bool] | dict[str, Any]]"


def as_array(torch: Any, name: str, kind: str, value: Any, is_written: bool) -> Any:
    """`kind` is "tensor", "complex" or "number", and `torch` is None if it has not been imported."""
    if kind == "tensor" and (capsule := _capsule_of(torch, value)) is not None:
        return capsule
    if kind == "number":
        return _from_integer(name, value)
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_torch(name, value, kind == "complex", is_written)
    return _from_numpy(name, np.float64(value) if type(value) is float else value, kind == "complex", is_written)


def as_real(tensor: Any) -> Any:
    """lowbeam holds a complex tensor as a real one, with a last axis for its two parts."""
    return sys.modules["torch"].view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def without_waiting(tensor: Any) -> Any:
    """Asked for its memory, a CUDA tensor would tie its stream to the default one, and needs its GPU to be current."""
    return sys.modules["torch"].to_dlpack(tensor) if tensor.is_cuda else tensor


def on_host(tensor: Any) -> Any:
    return as_real(tensor.detach().cpu().resolve_neg())


def wrapped_in(value: Any) -> list[str]:
    """The names of the tensors inside a tensor subclass, such as a weight that torchao has quantized."""
    return list(value.__tensor_flatten__()[0]) if hasattr(value, "__tensor_flatten__") else []


def unwrapped(weights: Mapping[Any, Any]) -> dict[str, Any]:
    """The weights, and each tensor inside one as "outer.inner"."""
    flat = {}
    for name, value in weights.items():
        flat[str(name)] = value
        if inner := wrapped_in(value):
            flat |= unwrapped({f"{name}.{part}": getattr(value, part) for part in inner})
    return flat


def weight_sources(weights: Weights | None, may_be_partial: bool = False) -> WeightSources:
    """Each is arrays by name, or the path of a checkpoint with whether the model may have weights that all lack."""
    sources = [] if weights is None else weights if isinstance(weights, list | tuple) else [weights]
    for source in sources:
        if not isinstance(source, str | os.PathLike | Mapping):
            raise Error(f"weights must be a path, a state dict or a list of those, not {type(source).__name__}")
    return [
        {name: _as_weight(name, value) for name, value in unwrapped(source).items() if not wrapped_in(value)}
        if isinstance(source, Mapping)
        else (os.fsencode(source), bool(may_be_partial))
        for source in sources
    ]


def _as_weight(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _from_numpy(name, value, value.dtype.kind == "c", False)
    if not hasattr(value, "is_meta") or value.is_meta:
        raise Error(f"the weight {name!r} must be a tensor or an array that holds data")
    return on_host(value)


def _capsule_of(torch: Any, value: Any) -> Any:
    """The quickest way in, for an ordinary tensor. None for anything that needs a closer look."""
    if torch is None or type(value) is not torch.Tensor or value.is_complex() or value.is_neg():
        return None
    if not (value.is_cpu or value.is_cuda):
        return None
    try:
        return torch.to_dlpack(value)
    except (BufferError, RuntimeError):
        return None


def _from_integer(name: str, value: Any) -> Any:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or not -(2**63) <= value < 2**63:
        raise Mismatch(f"input {name!r} must be an int of up to 64 bits, not {type(value).__name__}")
    return np.array(value, np.int64)


def _from_torch(name: str, tensor: Any, is_complex: bool, is_written: bool) -> Any:
    if not (tensor.is_cpu or tensor.is_cuda):
        raise Error(f"input {name!r} is on {tensor.device}; move it to the engine's device")
    if is_complex != tensor.is_complex():
        raise Mismatch(f"input {name!r} is {tensor.dtype}, but must be {'complex' if is_complex else 'real'}")
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_neg() or (is_complex and tensor.is_conj()):
        if is_written:
            raise Error(f"the model writes to input {name!r}, which is a negated or conjugated view; pass a clone")
        tensor = tensor.resolve_neg().resolve_conj()
    return without_waiting(as_real(tensor))


def _from_numpy(name: str, value: Any, is_complex: bool, is_written: bool) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise Mismatch(f"input {name!r} must be a torch tensor or a NumPy array, not {type(value).__name__}")
    array = np.asarray(value)
    if array.dtype.name.startswith(("bfloat", "float8")):  # from ml_dtypes, which NumPy cannot hand over
        array = array.astype(np.float32)
    if is_complex != (array.dtype.kind == "c"):
        raise Error(f"input {name!r} is {array.dtype}, but must be {'complex' if is_complex else 'real'}")
    # The engine takes strides that count whole elements forwards, in the machine's own byte order.
    if not (array.dtype.isnative and array.flags.aligned and all(stride >= 0 for stride in array.strides)):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if is_written and (array is not value or not array.flags.writeable):
        raise Error(f"the model writes to input {name!r}, which must be a plain, writeable array; pass a copy")
    return array[..., None].view(array.real.dtype) if is_complex else array
