"""A partition, compiled for one set of weights."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import torch

from lowbeam import _native, _torch_private
from lowbeam._native import Error, Mismatch
from lowbeam._options import Options
from lowbeam._partition.appending import Appender
from lowbeam._partition.partition import Partition, Stage
from lowbeam._progress import step
from lowbeam._runtime.arrays import as_array, weight_sources, without_waiting
from lowbeam._runtime.devices import make_engine, run
from lowbeam._tracing import autocast
from lowbeam._tracing.capture import can_be_viewed, view_of

_RANDOM_SEED = "random_seed"


class CompiledPartition:
    def __init__(
        self,
        partition: Partition,
        weights: Mapping[str, Any],
        options: Options,
        in_place: Collection[str] | None = None,
    ) -> None:
        """Engines pack the weights, except the written ones and those `in_place`, which they read where they lie.

        With `in_place`, all such engines share what they pack, and cannot be updated.
        """
        unpacked = {*(in_place or ()), *partition.written_weights}
        self.threads = options.get("threads") or torch.get_num_threads()
        options = options.with_settings(threads=self.threads)
        self._graph = partition.graph.forward
        with step("compiling"):
            self._engines = [
                _Engine(stage, weights, options, unpacked, in_place is not None) for stage in partition.stages
            ]
        self._engines[0].is_entry = True
        self.packed = {name for engine in self._engines for name in engine.packed}

    def run(self, weights: Mapping[str, Any], leaves: list[Any]) -> Any:
        if not torch.is_grad_enabled() and not autocast.settings():
            return self._graph(self._engines, weights, *leaves)
        with torch.no_grad(), autocast.suspended():  # the graph has its own casts
            return self._graph(self._engines, weights, *leaves)

    def update(self, weights: Mapping[str, Any]) -> None:
        with step("updating weights"):
            parts = [(each.native, {n: weights[n] for n in each.packed if n in weights}) for each in self._engines]
            _native.Engine.update_weights_together([(native, weight_sources(own)) for native, own in parts if own])


class _Engine:
    """The engine of one stage, with the conversions of its inputs and outputs."""

    _last_with_limit: ClassVar[weakref.ref[_Engine] | None] = None

    def __init__(
        self, stage: Stage, weights: Mapping[str, Any], options: Options, unpacked: set[str], shares: bool
    ) -> None:
        self.is_entry = False
        """Whether it runs first, so that nothing has happened yet if it refuses its inputs."""
        piece = stage.piece
        self._unpacked = [name for name in piece.weights if name in unpacked]
        model = piece.model(weights, self._unpacked)
        if written := [name for name in model.state_names if name in piece.weights]:
            self._unpacked += written
            model = piece.model(weights, self._unpacked)
        self.packed = [name for name in piece.weights if name not in self._unpacked]
        self._appender = Appender(model, stage.cached if options.native().gpu is None else [])
        self.native = make_engine(model, options, (os.fsencode(_torch_private.library_path()), shares))
        self._has_memory_limit = options.get("memory_limit") is not None
        self._gpu = self.native.gpu
        # An engine's outputs are all on its GPU or all on the host, wherever the program would have put each.
        devices = enumerate(stage.devices) if self._gpu is not None else ()
        self._devices = [(index, device) for index, device in devices if device is not None]
        self._is_random = _RANDOM_SEED in model.state_names
        kinds = [(name, "complex" if weights[name].is_complex() else "tensor") for name in self._unpacked]
        # A model that appends in place wrote to no input before, and still changes none that the caller can see.
        written_inputs = itertools.repeat(False) if self._appender else self.native.written_inputs
        self._inputs = list(zip([*stage.inputs, *kinds], written_inputs, strict=False))
        self._written = [index for index, (_, is_written) in enumerate(self._inputs) if is_written]
        self._other_outputs = [(index, kind) for index, kind in enumerate(stage.outputs) if kind != "tensor"]
        self._addresses: list[int] = []
        self._views: list[Any] = []

    def run(self, weights: Mapping[str, Any], *values: Any) -> list[Any]:
        try:
            return self._run(values, list(map(weights.__getitem__, self._unpacked)))
        except Mismatch as mismatch:
            if self.is_entry:
                raise
            raise Error(str(mismatch)) from None

    def _claim_memory(self) -> None:
        """A limit is for a whole model, which may be many engines. So only the one that ran last keeps any memory."""
        previous = _Engine._last_with_limit and _Engine._last_with_limit()
        _Engine._last_with_limit = weakref.ref(self)
        if previous and previous is not self:
            previous.native.release_memory()

    def _array(self, index: int, value: Any) -> Any:
        (name, kind), is_written = self._inputs[index]
        return as_array(torch, name, kind, value, is_written)

    def _arrays_of(self, weights: list[Any], first: int) -> list[Any]:
        """Views are kept while the addresses stay. It is for the caller to notice other shapes or strides."""
        if (addresses := list(map(_torch_private.address_of, weights))) != self._addresses:
            pairs = enumerate(weights, first)
            self._views = [view_of(x) if can_be_viewed(x) and i not in self._written else None for i, x in pairs]
            self._addresses = addresses
        return [view or self._array(first + index, weights[index]) for index, view in enumerate(self._views)]

    def _seed(self) -> list[Any]:
        """Draws a seed, so that torch.manual_seed counts and no two engines draw the same numbers.

        Resetting the engine's state would wait for a GPU, so there the seed is returned, to follow the inputs.
        """
        seed = torch.randint(2**40, (), device="cpu")
        if self._gpu is not None and torch.cuda.is_initialized():
            return [without_waiting(torch.full((), int(seed), device=f"cuda:{self._gpu}"))]
        self.native.reset_state([{_RANDOM_SEED: seed}])
        return []

    def _run(self, values: tuple[Any, ...], weights: list[Any]) -> list[Any]:
        def arrays_of(given: Sequence[Any]) -> list[Any]:
            return [*itertools.starmap(self._array, enumerate(given)), *self._arrays_of(weights, len(given)), *state]

        state = self._seed() if self._is_random else []
        if self._has_memory_limit:
            self._claim_memory()
        engine = partial(run, self.native, gives_torch=True, gpu=self._gpu)
        outputs = self._appender.run(engine, values, arrays_of) if self._appender else engine(arrays_of(values))
        for index, device in self._devices:
            outputs[index] = outputs[index].to(device)
        for index in self._written:
            torch.autograd.graph.increment_version(
                values[index] if index < len(values) else weights[index - len(values)]
            )
        for index, kind in self._other_outputs:
            outputs[index] = outputs[index].item() if kind == "number" else torch.view_as_complex(outputs[index])
        return outputs
