"""What a module consists of, in a form that is quick to hold against the module before each call."""

from __future__ import annotations

import operator
from typing import Any

import torch

from lowbeam import _torch_private

_SETTINGS = (bool, int, float, str, type(None))


class Snapshot:
    def __init__(self, module: torch.nn.Module) -> None:
        self._tables: list[dict[Any, Any]] = []
        self._names: list[str] = []
        weights, settings = [], []
        for path, part in module.named_modules(remove_duplicate=False):
            children, *tensors = _torch_private.slots_of(part)
            self._tables += [children, *_torch_private.hooks_of(part)]
            for table in (*tensors, vars(part)):
                for key, value in table.items():
                    if isinstance(value, torch.Tensor):
                        self._names.append(f"{path}.{key}" if path else key)
                        weights.append((table, key))
                    elif isinstance(value, _SETTINGS):
                        settings.append((table, key))
        self._weight_slots, self._setting_slots = _columns(weights), _columns(settings)
        self._members, self._settings = self._members_now(), list(map(dict.get, *self._setting_slots))
        self._layouts = _layouts_of([table[key] for table, key in weights])

    def weights_if_unchanged(self) -> dict[str, torch.Tensor] | None:
        """None if a submodule, a hook or a plain attribute has changed, or a weight's shape or strides."""
        weights: list[Any] = list(map(dict.get, *self._weight_slots))
        settings = list(map(dict.get, *self._setting_slots))
        is_same = all(map(operator.is_, settings, self._settings)) or all(map(_is_equal, settings, self._settings))
        if not is_same or self._members_now() != self._members or _layouts_of(weights) != self._layouts:
            return None
        return dict(zip(self._names, weights, strict=True))

    def _members_now(self) -> list[Any]:
        return [member for table in filter(None, self._tables) for member in table.values()]


def _layouts_of(weights: list[Any]) -> list[Any]:
    try:
        return [*map(torch.Tensor.size, weights), *map(torch.Tensor.stride, weights)]
    except (TypeError, RuntimeError):  # one is sparse, or no tensor any more
        return [(x.shape, x.layout != torch.strided or x.stride()) if torch.is_tensor(x) else None for x in weights]


def _columns(slots: list[tuple[Any, str]]) -> tuple[list[Any], list[Any]]:
    return [table for table, _ in slots], [key for _, key in slots]


def _is_equal(new: Any, old: Any) -> bool:
    return new is old or (type(new) is type(old) and new == old)
