"""What `lowbeam.compile` gives for a model of which some operators stay in PyTorch."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import torch

from lowbeam._engine import Engine
from lowbeam._native import Error
from lowbeam._options import Options
from lowbeam._partition import modules
from lowbeam._partition.compiled import CompiledPartition
from lowbeam._partition.partition import partition, placed
from lowbeam._partition.placement import Placement
from lowbeam._partition.weights import WeightMatcher
from lowbeam._runtime.arrays import Weights, weight_sources
from lowbeam._runtime.devices import on_its_device
from lowbeam._tracing.capture import Captured
from lowbeam._tracing.operators import all_nodes
from lowbeam._tracing.pieces import Cutter


def partitioned(source: Captured, options: Options, origin: object) -> PartitionedEngine | Captured:
    """If nothing stays in PyTorch after all, this returns the program to compile whole, without the given weights.

    `origin` is what the user gave: the module that was exported, or the program itself.
    """
    nodes = list(all_nodes(source.program.graph_module))
    if isinstance(origin, torch.nn.Module):
        modules.require_matched_names(modules.modules_of(origin), options)
        options = modules.for_submodule(options, origin, origin)
    else:
        modules.require_matched_names((each for node in nodes for each in modules.modules_around(node)), options)
    if given := options.weight_sources():
        used = [name for node, name in Cutter(source).weight_names.items() if node.users]
        source = replace(source, given_weights=WeightMatcher(source, used).match(given, is_strict=False))
    placement = placed(source, options)
    if not placement.steps:
        return replace(placement.source, given_weights={})
    if any(getattr(node.meta.get("val"), "is_meta", False) for node in nodes):
        raise Error("PyTorch cannot run its part of a model that was exported on the meta device; export a real one")
    return PartitionedEngine(placement, on_its_device(options))


class PartitionedEngine(Engine):
    """It takes torch tensors only, and cannot be saved. Its calls run one at a time, those of its sessions too."""

    def __init__(self, placement: Placement, options: Options) -> None:
        self._partition = partition(placement)
        weights = placement.source.weights()
        self._compiled = CompiledPartition(self._partition, weights, options)
        self._gpu = options.native().gpu
        used = {*self._partition.pytorch_weights, *(name for s in self._partition.stages for name in s.piece.weights)}
        self._matcher = WeightMatcher(placement.source, used)
        live = (used - self._compiled.packed) | self._partition.pytorch_weights
        clones = {id(weights[name]): _owned(weights[name]) for name in live}
        self._weights = {name: clones[id(weights[name])] for name in live}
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
        fresh = self._matcher.match(weight_sources(weights, not strict), bool(strict))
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
            self._overwrite(self._matcher.match(weight_sources([self._initial_state, values or {}]), True))

    @property
    def threads(self) -> int:
        return self._compiled.threads

    @property
    def _native(self) -> NoReturn:  # type: ignore[override]
        raise Error("a model that runs partly in PyTorch has no single graph; call it with its own signature")

    def __reduce__(self) -> NoReturn:
        raise Error("a pickle cannot hold the operators that run in PyTorch; see lowbeam.register_decomposition")

    def save(self, path: object, *, keep_example: bool = False) -> NoReturn:
        raise Error("a file cannot hold the operators that run in PyTorch; see lowbeam.register_decomposition")

    def __repr__(self) -> str:
        return f"<lowbeam engine in {self.engine_count} parts, around {self.pytorch_operators}>"

    def _overwrite(self, fresh: Mapping[str, torch.Tensor]) -> None:
        for name in fresh.keys() & self._weights.keys():
            self._weights[name].copy_(fresh[name])


def _owned(weight: Any) -> Any:
    return weight.detach().clone() if isinstance(weight, torch.Tensor) else weight
