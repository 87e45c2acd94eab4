"""Tensors as the Open Inference Protocol sends them: as JSON, or as raw bytes after it, which is Triton's extension."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowbeam._engine import Port
from lowbeam.serve._errors import Refusal

Array = NDArray[Any]

_DATATYPES = {"bool": "BOOL", "uint8": "UINT8", "int8": "INT8", "int16": "INT16", "int32": "INT32", "int64": "INT64"}
_DATATYPES |= {"float16": "FP16", "float32": "FP32", "float64": "FP64"}
_DATATYPES |= {"uint16": "UINT16", "uint32": "UINT32", "uint64": "UINT64"}
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}}


def dtype_of(port: Port) -> np.dtype[Any]:
    """An engine takes and gives bfloat16 and float8 as float32, since NumPy lacks them."""
    return np.dtype(port.dtype if port.dtype in _DATATYPES else "float32")


def described(port: Port) -> dict[str, Any]:
    return {"name": port.name, "datatype": _DATATYPES[dtype_of(port).name], "shape": list(port.shape)}


def from_bytes(port: Port, shape: list[int], data: memoryview) -> Array:
    dtype = dtype_of(port)
    _check_count(port, shape, len(data), dtype.itemsize, "bytes")
    flat = np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype.newbyteorder("<"))
    return _reshaped(port, flat.astype(dtype), shape)


def from_json(port: Port, shape: list[int], data: list[Any]) -> Array:
    dtype = dtype_of(port)
    while (types := set(map(type, data))) == {list}:
        data = list(itertools.chain.from_iterable(data))
    _check_count(port, shape, len(data), 1, "numbers")
    if not types <= _JSON_TYPES[dtype.kind]:
        raise Refusal(400, f"input {port.name!r} has data that is not {_DATATYPES[dtype.name]}")
    try:
        wide = np.array(data, np.float64 if dtype.kind == "f" else np.int64)
        with np.errstate(over="raise"):
            flat = wide.astype(dtype)
        if dtype.kind != "f" and not np.array_equal(flat, wide):
            raise OverflowError
    except ArithmeticError:
        raise Refusal(400, f"input {port.name!r} has a number that {_DATATYPES[dtype.name]} cannot hold") from None
    return _reshaped(port, flat, shape)


def _check_count(port: Port, shape: list[int], count: int, each: int, unit: str) -> None:
    if count != (expected := math.prod(shape) * each):
        raise Refusal(400, f"input {port.name!r} has {count} {unit}, but its shape {shape} needs {expected}")


def _reshaped(port: Port, flat: Array, shape: list[int]) -> Array:
    try:
        return flat.reshape(shape)
    except ValueError:
        raise Refusal(400, f"input {port.name!r} has the impossible shape {shape}") from None
