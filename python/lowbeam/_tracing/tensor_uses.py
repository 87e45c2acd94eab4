"""Records which tensors a model's code reads and writes during a trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lowbeam import _native, _torch_private
from lowbeam._tracing.effects import Effect

_READS_VALUES = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
_READS_VALUES |= {f"__{name}__" for name in ("array", "bool", "complex", "contains", "float", "index", "int")}


class TensorUses(TorchFunctionMode):
    """Tensors that are neither parameters nor buffers stay real in a trace, so Python can read their values."""

    def __init__(self, refuse: Callable[[Effect], None], note_effect: Callable[[Effect], None]) -> None:
        """`refuse` must raise; it gets effects that tracing would get wrong. `note_effect` gets the others."""
        super().__init__()
        self._refuse, self._note_effect = refuse, note_effect
        self.written_storages: set[int] = set()
        self.real: dict[int, torch.Tensor] = {}
        self.written: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """The real tensors that were written to, by id, each with an earlier copy. Tracing executes some writes."""
        self._read: set[int] = set()
        self._reads_values = False
        self._input_storages: set[int] = set()

    def note_read(self, values: list[Any]) -> None:
        self._read.update(map(id, values))

    def note_inputs(self, leaves: list[Any]) -> None:
        self._input_storages = {_torch_private.memory_of(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)}

    def note_written(self, tensor: torch.Tensor) -> None:
        if id(tensor) not in self.written:
            self.written[id(tensor)] = tensor, _torch_private.real_copy(tensor)

    def was_read(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._read

    def with_values_read(self) -> dict[int, torch.Tensor]:
        """The real tensors whose values may be constants in the graph. A scalar integer may have been an index."""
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
        accesses_data = name in ("__get__", "__set__") and getattr(function.__self__, "__name__", "") == "data"
        if name != "__get__" or accesses_data:
            self.real.update((id(tensor), tensor) for tensor in real)
        targets = (
            _torch_private.leaves_of(kwargs["out"])
            if kwargs.get("out") is not None
            else tensors[:1] * _is_in_place(name)
        )
        for target in targets:
            self.written_storages.add(_torch_private.memory_of(target))
            if _torch_private.has_data(target):
                self.note_written(target)
        if accesses_data and name == "__set__":
            if not _are_aliases(*args):
                self._refuse(Effect("assigns to a tensor's .data"))
            return None
        if accesses_data and not real:  # tracing loses track of `.data`
            return args[0].detach()
        if (
            name == "contiguous"
            and len(args) + len(kwargs) == 1
            and _torch_private.memory_of(args[0]) in self._input_storages
        ):
            # Tracing would drop this call for a contiguous example, but it copies an input with another layout.
            return torch.ops.aten.contiguous.default(*args)
        if name == "numpy" and not real:
            self._note_effect(Effect("takes a tensor's values with numpy()"))
        result = function(*args, **kwargs)
        if name in _READS_VALUES and not any(map(_torch_private.is_fake, _torch_private.leaves_of(result))):
            self._reads_values = True
        return result


def _are_aliases(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether both view the same elements in the same order. Symbolic sizes are compared as text, to add no guards."""
    layouts = [str((x.dtype, x.shape, x.stride(), x.storage_offset())) for x in (a, b)]
    return _torch_private.memory_of(a) == _torch_private.memory_of(b) and layouts[0] == layouts[1]


def _is_in_place(name: str) -> bool:
    is_operator = name.startswith("__i") and hasattr(torch.Tensor, f"__{name[3:]}")
    return is_operator or name == "__setitem__" or (name.endswith("_") and not name.startswith("_"))
