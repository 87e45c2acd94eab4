"""An engine as an `nn.Module`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._runtime.gradients import Barrier
from lowbeam._tracing.effects import Effect, SideEffect


class EngineModule(torch.nn.Module):
    """It has no parameters, since the engine owns the weights. So `to` neither moves nor converts it."""

    def __init__(self, engine: Any, attributes: Mapping[str, Any]) -> None:
        super().__init__()
        self.engine, self.device = engine, torch.device(engine.device)
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in _torch_private.leaves_of((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(map(_torch_private.is_fake, tensors)):
            raise SideEffect(Effect("calls a compiled engine"))  # so `optimize` compiles what is around this module
        if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
            return self.engine(*args, **kwargs)
        barrier, result = Barrier(tensors), self.engine(*args, **kwargs)
        leaves = _torch_private.leaves_of(result)
        return _torch_private.with_leaves(result, list(barrier.behind(leaves, [True] * len(leaves))))

    def extra_repr(self) -> str:
        return repr(self.engine)
