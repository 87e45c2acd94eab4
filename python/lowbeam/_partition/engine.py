"""What `lowbeam.compile` gives for a model of which some operators stay in PyTorch."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from typing import Any, NoReturn

import torch

from lowbeam import _native
from lowbeam._engine import Engine
from lowbeam._native import Error
from lowbeam._options import Options
from lowbeam._partition.compiled import CompiledPartition
from lowbeam._partition.partition import partition
from lowbeam._partition.placement import Placement
from lowbeam._runtime.arrays import Weights, weight_sources
from lowbeam._runtime.devices import gpu_named


class PartitionedEngine(Engine):
    """It takes torch tensors only, and cannot be saved. All calls take turns, those of its sessions too."""

    def __init__(self, placement: Placement, options: Options) -> None:
        self._partition = partition(placement)
        weights = placement.source.weights()
        self._compiled = CompiledPartition(self._partition, weights, options)
        self._gpu = gpu_named(options.device)
        used = {*self._partition.pytorch_weights, *(name for s in self._partition.stages for name in s.piece.weights)}
        live = (used - self._compiled.packed) | self._partition.pytorch_weights
        clones = {id(weights[name]): _owned(weights[name]) for name in live}
        self._weights = {name: clones[id(weights[name])] for name in live}
        self._checkpoint_names = sorted(used & placement.source.program.state_dict.keys())
        self._tied = {name: [other for other in used if weights[other] is weight] for name, weight in weights.items()}
        self._types = {name: (w.shape, w.dtype) for name, w in weights.items() if isinstance(w, torch.Tensor)}
        self._initial_state = {name: self._weights[name].clone() for name in self._partition.written_weights}
        self._lock = threading.Lock()
        self._sessions = weakref.WeakSet([self])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        convention = self._partition.convention
        leaves, objects = convention.leaves(args, kwargs)
        with self._lock:
            return convention.result(self._compiled.run(self._weights, leaves), objects)

    @property
    def engine_count(self) -> int:
        return self._partition.engine_count

    @property
    def pytorch_operators(self) -> list[str]:
        return list(self._partition.pytorch_operators)

    def session(self) -> PartitionedEngine:
        session = object.__new__(type(self))
        with self._lock:
            fresh = {id(self._weights[name]): initial.clone() for name, initial in self._initial_state.items()}
            weights = {name: fresh.get(id(weight), weight) for name, weight in self._weights.items()}
            session.__dict__ = self.__dict__ | {"_weights": weights}
            self._sessions.add(session)
        return session

    def update_weights(self, weights: Weights, *, strict: bool = True) -> None:
        fresh = self._fitted(weights, strict)
        with self._lock:
            self._compiled.update(fresh)  # the only step that can refuse
            self._initial_state |= {name: fresh[name].clone() for name in fresh.keys() & self._initial_state.keys()}
            for session in self._sessions:
                session._overwrite(fresh)

    def state(self) -> dict[str, Any]:
        with self._lock:
            return {name: self._weights[name].to("cpu", copy=True) for name in self._initial_state}

    def reset_state(self, values: Mapping[str, Any] | None = None) -> None:
        if odd := [name for name in values or () if name not in self._initial_state]:
            raise Error(f"the model writes to no buffer named {odd[0]!r}")
        with self._lock:
            self._overwrite(self._fitted([self._initial_state, values or {}], True))

    @property
    def threads(self) -> int:
        return self._compiled.threads

    def __reduce__(self) -> NoReturn:
        raise Error("a pickle cannot hold the operators that run in PyTorch; see lowbeam.register_decomposition")

    def save(self, path: object, *, keep_example: bool = False) -> NoReturn:
        raise Error("a file cannot hold the operators that run in PyTorch; see lowbeam.register_decomposition")

    def __repr__(self) -> str:
        return f"<lowbeam engine in {self.engine_count} parts, around {self.pytorch_operators}>"

    def _fitted(self, weights: Weights, strict: bool) -> dict[str, torch.Tensor]:
        """Under the names that the graph reads them by, and in its dtypes."""
        fresh, sources = {}, weight_sources(weights)
        for name, given in _native.read_weights(sources).items():
            if name not in self._types:
                if strict:
                    raise Error(f"the model has no weight named {name!r}; strict=False ignores such names")
                continue
            shape, dtype = self._types[name]
            tensor = torch.view_as_complex(given) if dtype.is_complex and given.shape == (*shape, 2) else given
            if tensor.shape != shape or tensor.is_floating_point() != dtype.is_floating_point:
                types = f"{dtype}{list(shape)} in the model, but is given as {tensor.dtype}{list(tensor.shape)}"
                raise Error(f"the weight {name!r} is {types}")
            fresh.update(dict.fromkeys(self._tied[name], tensor.to(dtype)))
        must_be_whole = strict and not all(isinstance(source, dict) for source in sources)
        if must_be_whole and (missing := [name for name in self._checkpoint_names if name not in fresh]):
            raise Error(
                f"the checkpoint lacks the weights {missing}; strict=False keeps the model's own values for these"
            )
        return fresh

    def _overwrite(self, fresh: Mapping[str, torch.Tensor]) -> None:
        for name in fresh.keys() & self._weights.keys():
            self._weights[name].copy_(fresh[name])


def _owned(weight: Any) -> Any:
    return weight.detach().clone() if isinstance(weight, torch.Tensor) else weight
