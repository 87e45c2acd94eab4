"""What Python code can ask about a call besides its shapes and values. A graph has only the example's answers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from lowbeam._tracing.code import Code, is_installed, names_in


class Traits:
    """It watches only those that the user's own code may ask about. Libraries ask to find a quicker way."""

    def __init__(self, code: Iterable[Code]) -> None:
        own = [names_in(function.code) for function in code if not is_installed(function.namespace)]
        named = {name for names in own for name in names.any}
        self._asks_layout = not named.isdisjoint({"is_contiguous", "stride"})
        self._asks_mode = not named.isdisjoint({"is_inference", "is_inference_mode_enabled"})
        self._asks_identity = any(names.compared for names in own)

    def of(self, leaves: Sequence[Any]) -> list[bool | None]:
        """None stands for a leaf that is no tensor. An example has tensors in the place of a call's arrays."""
        traits: list[bool | None] = [torch.is_inference_mode_enabled()] if self._asks_mode else []
        if self._asks_layout:
            traits += [x.layout == torch.strided and x.is_contiguous() if torch.is_tensor(x) else None for x in leaves]
        return [*traits, self.sees_repeated_tensor(leaves)] if self._asks_identity else traits

    def differ(self, leaves: Sequence[Any], traced: list[bool | None]) -> bool:
        return any(now not in (None, then) for now, then in zip(self.of(leaves), traced, strict=True))

    def sees_repeated_tensor(self, leaves: Sequence[Any]) -> bool:
        """A trace has a tensor of its own for each argument, so there `x is y` never holds."""
        tensors = [id(leaf) for leaf in leaves if torch.is_tensor(leaf)]
        return self._asks_identity and len(set(tensors)) < len(tensors)
