"""The compiled model."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lowbeam import _native
from lowbeam._options import OPTIONS, Options
from lowbeam._progress import step
from lowbeam._runtime.arrays import Weights, as_array, weight_sources
from lowbeam._runtime.convention import CallingConvention
from lowbeam._runtime.devices import make_engine, run
from lowbeam._runtime.integers import converted

if TYPE_CHECKING:
    import torch


class Port(NamedTuple):
    """An input or an output of an engine's graph."""

    name: str
    dtype: str
    shape: list[int]
    """With -1 for each size that varies."""


class Engine:
    """A compiled model, made by `lowbeam.compile` or `lowbeam.load`.

    It owns a copy of the weights, and the state of the buffers that the model writes to.
    Calls release the GIL. Those from several threads run at once, unless they would share that state: see `session`.
    It can be pickled, and used in a forked child.
    """

    def __init__(self, native: _native.Engine, options: Options) -> None:
        self._native = native
        # The effect of the other options is in the graph and the weights.
        self._settings = {name: value for name, value in options.settings.items() if not OPTIONS[name].changes_model}
        self._convention = CallingConvention(native.calling_convention)
        self._written = native.written_inputs
        self._gpu = native.gpu

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes what the model takes, and returns what it returns.

        The result holds torch tensors if any input is one, and NumPy arrays otherwise. It is on the GPU if any
        input is, and carries no gradients.
        """
        leaves, objects = self._convention.leaves(args, kwargs)
        try:
            outputs = self._run(leaves)
        except _native.Mismatch:
            # A wrong dtype is refused before anything runs, so trying again repeats no write.
            if not self._convert_integers(leaves):
                raise
            outputs = self._run(leaves)
        return self._convention.result(self._convention.outputs(outputs), objects)

    @property
    def inputs(self) -> list[Port]:
        return [Port(*port) for port in self._native.inputs]

    @property
    def outputs(self) -> list[Port]:
        return [Port(*port) for port in self._native.outputs]

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """Takes a NumPy array for each of `inputs`, and gives one for each of `outputs`, whatever the signature."""
        return run(self._native, self._flat(arrays), False, self._gpu)

    def check_inputs(self, arrays: Sequence[Any]) -> None:
        """Raises if `run` would refuse these for their dtypes or shapes."""
        self._native.check_inputs(self._flat(arrays))

    def batch_limit(self) -> tuple[int, str]:
        """The most rows that a call may have if it joins other calls along the first axis of each input.

        The second item is empty if the graph proves that no row affects another, and else says why it does not.
        """
        return self._native.batch_limit()

    def _flat(self, arrays: Sequence[Any]) -> list[Any]:
        inputs = self._convention.graph_inputs
        if len(arrays) != len(inputs):
            raise _native.Error(f"the model takes {[name for _, name, _ in inputs]}, but got {len(arrays)} arrays")
        given = zip(inputs, arrays, self._written, strict=False)
        return [as_array(None, name, "tensor", array, is_written) for (_, name, _), array, is_written in given]

    def _run(self, leaves: list[Any]) -> list[Any]:
        torch = sys.modules.get("torch")
        arrays = [
            as_array(torch, name, kind, leaves[index], is_written)
            for (index, name, kind), is_written in zip(self._convention.graph_inputs, self._written, strict=False)
        ]
        gives_torch = torch is not None and _gives_torch(torch, leaves)
        return run(self._native, arrays, gives_torch, self._gpu)

    @cached_property
    def _lenient_dtypes(self) -> list[str]:
        return list(self._native.lenient_dtypes())

    def _convert_integers(self, leaves: list[Any]) -> bool:
        """Converts ids and masks to the example's dtypes, where the model cannot tell. Gives whether any was."""
        given = leaves.copy()
        for (index, _, kind), dtype in zip(self._convention.graph_inputs, self._lenient_dtypes, strict=False):
            if kind == "tensor":
                leaves[index] = converted(leaves[index], dtype)
        return any(now is not before for now, before in zip(leaves, given, strict=True))

    def as_module(self, **attributes: Any) -> torch.nn.Module:
        """Returns an `nn.Module` that calls this engine, for use in a pipeline or inside another module.

        It has `engine` and `device`, and the given attributes, such as the `config` and `dtype` that a pipeline reads.
        """
        from lowbeam._module import EngineModule

        return EngineModule(self, attributes)

    def session(self) -> Engine:
        """An engine that shares this one's weights and threads, and has state of its own, as it was at export."""
        session = object.__new__(type(self))
        session.__dict__ = self.__dict__ | {"_native": self._native.new_session()}
        return session

    def update_weights(self, weights: Weights, *, strict: bool = True) -> None:
        """Replaces some or all of the weights, for all sessions, and redoes whatever was folded or packed from them.

        Args:
            weights: A state dict; the path of a checkpoint, of an index of shards, or of their folder; or a list of
                those. Floats are converted to the model's dtypes.
            strict: Whether a name that the model does not have is an error, and a checkpoint that lacks a weight.

        Raises:
            Error: If a weight does not fit. Then none is replaced.
        """
        with step("updating weights"):
            self._native.update_weights(weight_sources(weights, not strict), bool(strict))

    def state(self) -> dict[str, Any]:
        """A host copy of each buffer that the model writes to: a torch tensor if torch is imported, else an array."""
        return self._native.state("torch" in sys.modules)

    def reset_state(self, values: Mapping[str, Any] | None = None) -> None:
        """Sets those buffers to `values`, and any that it leaves out to what they were at export."""
        self._native.reset_state(weight_sources(values))

    def save(self, path: str | os.PathLike[str], *, keep_example: bool = False) -> None:
        """Writes an engine file, which suits any processor and every later release. Its state is that at export.

        Args:
            keep_example: Whether to store the values of the example, which may be private, and not only its shapes.
        """
        with step("saving"):
            self._native.save(os.fsencode(path), bool(keep_example))

    @property
    def threads(self) -> int:
        return self._native.threads

    @property
    def device(self) -> str:
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    @property
    def engine_count(self) -> int:
        """How many parts the model runs in, which is 1 unless it has been partitioned."""
        return 1

    @property
    def pytorch_operators(self) -> list[str]:
        """One entry for each node that partitioning has left to PyTorch."""
        return []

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as folder:
            engine, state = Path(folder, "engine.lbe"), Path(folder, "state.safetensors")
            self._native.save_with_state(bytes(engine), bytes(state))
            return unpickled, (engine.read_bytes(), state.read_bytes(), self._settings | {"device": self.device})

    def __repr__(self) -> str:
        return f"<lowbeam.Engine ({', '.join(self._native.input_types)})>"


def unpickled(engine_file: bytes, state_file: bytes, settings: Mapping[str, Any]) -> Engine:
    """Pickles name this function, so it stays where it is, and goes on taking these arguments."""
    with tempfile.TemporaryDirectory() as folder:
        engine, state = Path(folder, "engine.lbe"), Path(folder, "state.safetensors")
        engine.write_bytes(engine_file)
        state.write_bytes(state_file)
        options = Options.parse(settings)
        native = make_engine(_native.Model.load(bytes(engine), [], options.native()), options)
        native.reset_state(weight_sources(state))
    return Engine(native, options)


def _gives_torch(torch: Any, leaves: list[Any]) -> bool:
    has_numpy = False
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            return True
        has_numpy |= isinstance(leaf, np.ndarray | np.generic)
    return not has_numpy
