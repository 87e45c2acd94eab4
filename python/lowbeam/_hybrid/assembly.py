"""A partition, compiled for one set of weights."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._arrays import as_array, weight_sources
from lowbeam._devices import compiled, run
from lowbeam._hybrid.partition import Partition, Stage
from lowbeam._options import Options
from lowbeam._progress import step
from lowbeam._tracing import autocast

_RANDOM_SEED = "random_seed"


class Assembly:
    def __init__(
        self, partition: Partition, weights: Mapping[str, Any], options: Options, volatile: Collection[str] = ()
    ) -> None:
        """Engines pack the weights, but for the `volatile` and the written ones, which they read at each call."""
        unpacked = {*volatile, *partition.written_weights}
        self.threads = torch.get_num_threads() if options.threads is None else options.threads
        options = replace(options, threads=self.threads)
        self._graph = partition.graph.forward
        with step("compiling"):
            self._engines = [_Engine(stage, weights, options, unpacked) for stage in partition.stages]
        self.packed = {name for engine in self._engines for name in engine.packed}

    def run(self, weights: Mapping[str, Any], leaves: list[Any]) -> Any:
        if not torch.is_grad_enabled() and not autocast.settings():
            return self._graph(self._engines, weights, *leaves)
        with torch.no_grad(), autocast.suspended():  # the graph has its own casts
            return self._graph(self._engines, weights, *leaves)

    def update(self, weights: Mapping[str, Any]) -> None:
        with step("updating weights"):
            for engine in self._engines:
                if own := {name: weights[name] for name in engine.packed if name in weights}:
                    engine.native.update_weights(weight_sources(own), True)


class _Engine:
    def __init__(self, stage: Stage, weights: Mapping[str, Any], options: Options, unpacked: set[str]) -> None:
        piece = stage.piece
        self._unpacked = [name for name in piece.weights if name in unpacked]
        model = piece.model(weights, self._unpacked)
        if written := [name for name in model.state_names if name in piece.weights]:
            self._unpacked += written
            model = piece.model(weights, self._unpacked)
        self.packed = [name for name in piece.weights if name not in self._unpacked]
        self.native = compiled(model, options, os.fsencode(_torch_private.library_path()))
        self._gpu = self.native.gpu
        # An engine's outputs are all on its GPU or all on the host, wherever the program would have put each.
        devices = enumerate(stage.devices) if self._gpu is not None else ()
        self._devices = [(index, device) for index, device in devices if device is not None]
        self._is_random = _RANDOM_SEED in model.state_names
        kinds = [(name, "complex" if weights[name].is_complex() else "tensor") for name in self._unpacked]
        self._inputs = list(zip([*stage.inputs, *kinds], self.native.written_inputs, strict=False))
        self._written = [index for index, (_, is_written) in enumerate(self._inputs) if is_written]
        self._other_outputs = [(index, kind) for index, kind in enumerate(stage.outputs) if kind != "tensor"]

    def run(self, weights: Mapping[str, Any], *values: Any) -> list[Any]:
        values += tuple(weights[name] for name in self._unpacked)
        arrays = [
            as_array(torch, name, kind, value, is_written)
            for ((name, kind), is_written), value in zip(self._inputs, values, strict=True)
        ]
        if self._is_random:  # so that torch.manual_seed counts, and no two engines draw the same numbers
            self.native.reset_state([{_RANDOM_SEED: torch.randint(2**40, (), device="cpu")}])
        outputs = run(self.native, arrays, True, self._gpu)
        for index, device in self._devices:
            outputs[index] = outputs[index].to(device)
        for index in self._written:
            torch.autograd.graph.increment_version(values[index])
        for index, kind in self._other_outputs:
            outputs[index] = outputs[index].item() if kind == "number" else torch.view_as_complex(outputs[index])
        return outputs
