"""A stand-in for a module, which compiles it when it is called."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._hybrid.snapshot import Snapshot
from lowbeam._hybrid.variants import Variants
from lowbeam._native import Error
from lowbeam._options import Options
from lowbeam._tracing.dynamic_shapes import Axes, Size, declared, shape_of
from lowbeam._tracing.example import Example

NEEDS_GRADIENTS = (
    "this call needs gradients, and lowbeam runs inference only; make it under torch.no_grad() or "
    "torch.inference_mode(), or set requires_grad_(False) on the model and its inputs"
)


def stand_in(module: torch.nn.Module, shapes: Any, options: Options) -> Any:
    """It is of a subclass of the module's class and has the very same attributes. So methods such as `generate` work,
    and when they call `self`, that is the stand-in."""
    if not isinstance(module, torch.nn.Module):
        raise Error(f"optimize takes a torch.nn.Module, not {type(module).__name__}")
    module = getattr(module, "lowbeam_original", module)
    runner = _Runner(module, shapes, options)

    @functools.wraps(module.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        return runner.call(args, kwargs)

    cls = type(module)
    members = {
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__call__": staticmethod(forward),
        "__deepcopy__": lambda _, memo: stand_in(copy.deepcopy(module, memo), shapes, options),
        "__reduce_ex__": lambda _, protocol: (stand_in, (module, shapes, options)),
        "forward": property(lambda _: forward),
        "lowbeam_original": property(lambda _: module),
        "compile_count": property(lambda _: runner.variants.compile_count),
    }
    twin: Any = object.__new__(type(cls)(cls.__name__, (cls,), members))  # type: ignore[misc]
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


class _Runner:
    def __init__(self, module: torch.nn.Module, shapes: Any, options: Options) -> None:
        self._module, self._shapes = module, shapes
        self._snapshot = Snapshot(module)
        self._has_warned = False
        self.variants = Variants(self._attempts, options)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_compiling():  # it is part of a larger model, which is being traced
            return self._module(*args, **kwargs)
        while (weights := self._snapshot.weights_if_unchanged()) is None:
            self._snapshot = Snapshot(self._module)
            self.variants.forget()
        if torch.is_grad_enabled():
            self._check_gradients(weights, _torch_private.leaves_of((args, kwargs)))
        compiles = self.variants.compile_count
        result = self.variants.call(lambda: self._module, weights, args, kwargs)
        if self.variants.compile_count != compiles:  # tracing ran the model's code, which may set attributes
            self._snapshot = Snapshot(self._module)
        return result

    def _check_gradients(self, weights: dict[str, torch.Tensor], leaves: list[Any]) -> None:
        is_trainable = any(weight.requires_grad for weight in weights.values())
        if (is_trainable and self._module.training) or any(torch.is_tensor(x) and x.requires_grad for x in leaves):
            raise Error(NEEDS_GRADIENTS)
        if is_trainable and not self._has_warned:
            self._has_warned = True
            warnings.warn("lowbeam's results carry no gradients; call the model under torch.no_grad()", stacklevel=4)

    def _attempts(self, example: Example) -> Iterator[list[Axes]]:
        shapes = [shape_of(leaf) if torch.is_tensor(leaf) else () for leaf in example.leaves]
        if self._shapes is None:
            # A size of 1 is most often there to broadcast, unless it is the batch, which leads.
            any_size = Size(must_vary=False, min=1)
            is_batch_of_one = next((shape[0] == 1 for shape in shapes if shape), False)
            wanted = [
                {
                    a: any_size
                    for a, length in enumerate(shape)
                    if length > 1 or (length == 1 and a == 0 and is_batch_of_one)
                }
                for shape in shapes
            ]
        else:
            wanted = declared(example, self._shapes, allows_other_names=True)
        yield wanted
        yield [
            {axis: size for axis, size in axes.items() if not shape or shape[axis] > 1}
            for axes, shape in zip(wanted, shapes, strict=True)
        ]
        if self._shapes is None:
            yield [{} for _ in shapes]
