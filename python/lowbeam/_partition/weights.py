"""Given weights for a model that is in several parts, which no single engine can match by itself."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

from lowbeam import _native
from lowbeam._runtime.arrays import WeightSources, as_real
from lowbeam._tracing.capture import Captured


class WeightMatcher:
    """It keeps the names, types and ties of a program's weights, but none of their data."""

    def __init__(self, source: Captured, used: Collection[str]) -> None:
        tensors = {name: x for name, x in source.weights().items() if isinstance(x, torch.Tensor)}
        first_used = {id(tensors[name]): name for name in sorted(tensors.keys() & used, reverse=True)}
        self._names = {name: first_used.get(id(tensor), "") for name, tensor in tensors.items()}
        self._types = {name: _type_of(tensors[name]) for name in first_used.values()}
        self._complex = {name for name in self._types if tensors[name].is_complex()}
        self._state_dict_names = set(source.program.state_dict)

    def match(self, sources: WeightSources, is_strict: bool) -> dict[str, torch.Tensor]:
        """The given tensors in the model's dtypes, each under all the names that are tied to it."""
        found = _native.matched_weights(sources, self._types, self._names, self._state_dict_names, is_strict)
        found |= {name: torch.view_as_complex(found[name]) for name in self._complex & found.keys()}
        return {name: found[tie] for name, tie in self._names.items() if tie in found}


def _type_of(tensor: Any) -> tuple[str, list[int]]:
    real = as_real(tensor.detach())
    return str(real.dtype).removeprefix("torch."), list(real.shape)
