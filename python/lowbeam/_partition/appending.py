"""Extends the tensors of transformers' cache in place.

Each tensor that an engine gives the cache is the start of a longer buffer. When it comes back with the next call, the
new keys or values are written after its end. That may happen only once, so a second continuation of the same tensor
gets a copy, as does any other tensor. So a call changes no tensor that the caller holds.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lowbeam import _native

_MIN_SPARE = 16

_buffers: dict[int, tuple[weakref.ref[torch.Tensor], torch.Tensor]] = {}
"""The buffer behind each living tensor that can still be extended, by that tensor's id."""


class Appender:
    def __init__(self, model: _native.Model, candidates: list[int]) -> None:
        """It changes the model, wherever that appends to one of the inputs `candidates`."""
        self._native = _native.Appends(model, candidates)
        self._appends = [(append.input, append.output, append.axis) for append in self._native.all]

    def __len__(self) -> int:
        return len(self._appends)

    def run(
        self,
        run: Callable[[list[Any]], list[Any]],
        values: Sequence[Any],
        arrays_of: Callable[[Sequence[Any]], list[Any]],
    ) -> list[Any]:
        """Takes the inputs, and gives the outputs, of the model as it was."""
        lengths, buffers, in_use = self._native.lengths(arrays_of(values)), list(values), []
        for (index, _, axis), length in zip(self._appends, lengths, strict=True):
            in_use.append(np.empty((values[index].size(axis), 0), np.uint8))
            buffers[index] = _with_room(values[index], axis, length)
        outputs = run([*in_use, *arrays_of(buffers)])
        for (index, output, axis), length in zip(self._appends, lengths, strict=True):
            outputs[output] = _lend(buffers[index], axis, length)
        return outputs


def _with_room(tensor: torch.Tensor, axis: int, length: int) -> torch.Tensor:
    """A buffer that starts with the tensor's elements, and has at least this length."""
    _, buffer = _buffers.pop(id(tensor), (None, None))
    is_own = buffer is not None and _starts(buffer, tensor, axis)
    if buffer is not None and is_own and buffer.size(axis) >= length:
        return buffer
    shape, used = list(tensor.shape), tensor.size(axis)
    shape[axis] = length + max(_MIN_SPARE, length // 2 if is_own else 0)  # beam search brings a new tensor each time
    buffer = tensor.new_empty(shape)
    buffer.narrow(axis, 0, used).copy_(tensor)
    buffer.narrow(axis, used, shape[axis] - used).zero_()  # saving a tensor saves its whole buffer
    return buffer


def _starts(buffer: torch.Tensor, tensor: torch.Tensor, axis: int) -> bool:
    """Whether the tensor is still the view that was lent. Its owner may have reshaped it, or set its data."""
    others_agree = all(size == buffer.size(other) for other, size in enumerate(tensor.shape) if other != axis)
    return tensor.data_ptr() == buffer.data_ptr() and tensor.stride() == buffer.stride() and others_agree


def _lend(buffer: torch.Tensor, axis: int, length: int) -> torch.Tensor:
    key = id(tensor := buffer.narrow(axis, 0, length))
    _buffers[key] = weakref.ref(tensor, lambda _: _buffers.pop(key, None)), buffer
    return tensor
