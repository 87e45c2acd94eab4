"""Which tensors a model's code looks at during a trace."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lowbeam import _native, _torch_private

_READS_VALUES = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
_READS_VALUES |= {f"__{name}__" for name in ("array", "bool", "complex", "contains", "float", "index", "int")}


class TensorUses(TorchFunctionMode):
    """Tensors that are neither parameters nor buffers stay real in a trace, so Python can read their values."""

    def __init__(self) -> None:
        super().__init__()
        self.real: dict[int, torch.Tensor] = {}
        self.written: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """Real ones, by id, each with a copy from before. Tracing really makes some of those writes."""
        self._read: set[int] = set()
        self._reads_values = False

    def note_read(self, values: list[Any]) -> None:
        self._read.update(map(id, values))

    def was_read(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._read

    def with_values_read(self) -> dict[int, torch.Tensor]:
        """The real ones whose values may have become constants of the graph. A single integer serves as an index."""
        return {
            key: tensor
            for key, tensor in self.real.items()
            if self._reads_values or (tensor.dim() == 0 and not tensor.is_floating_point())
        }

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        return _native.CodeObserver.unobserved(self._call, (function, args, kwargs or {}), {})

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "")
        leaves = _torch_private.leaves_of((args, kwargs))
        leaves += [part for leaf in leaves if type(leaf) is slice for part in (leaf.start, leaf.stop, leaf.step)]
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        self.note_read(tensors)
        real = [tensor for tensor in tensors if _torch_private.has_data(tensor)]
        if name != "__get__" or function.__self__.__name__ == "data":
            self.real.update((id(tensor), tensor) for tensor in real)
        if real and real[0] is tensors[0] and _is_in_place(name) and id(real[0]) not in self.written:
            self.written[id(real[0])] = real[0], _torch_private.real_copy(real[0])
        result = function(*args, **kwargs)
        if name in _READS_VALUES and not any(map(_torch_private.is_fake, _torch_private.leaves_of(result))):
            self._reads_values = True
        return result


def _is_in_place(name: str) -> bool:
    is_operator = name.startswith("__i") and hasattr(torch.Tensor, f"__{name[3:]}")
    return is_operator or name == "__setitem__" or (name.endswith("_") and not name.startswith("_"))
