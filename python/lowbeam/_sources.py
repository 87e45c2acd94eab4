"""The arguments that all public functions share: a model, an example call, and options."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from lowbeam import _native
from lowbeam._native import Error
from lowbeam._options import Options
from lowbeam._progress import step
from lowbeam._runtime.arrays import WeightSources
from lowbeam._spellings import EXAMPLE_NAMES, DynamicAxes

if TYPE_CHECKING:
    import torch

    from lowbeam._tracing.capture import Captured

Path: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "torch.nn.Module | torch.export.ExportedProgram | Path"
Examples: TypeAlias = "Sequence[tuple[Any, ...] | Mapping[str, Any]]"


@dataclass(frozen=True)
class Request:
    source: Source
    args: Sequence[Any]
    kwargs: Mapping[str, Any] | None
    dynamic_shapes: Any
    examples: Examples
    options: Options

    @staticmethod
    def parse(
        source: Source,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        dynamic_shapes: Any,
        examples: Examples,
        keywords: Mapping[str, Any],
        other_names: Collection[str] = (),
    ) -> Request:
        """`keywords` are the options, and other tools' spellings of the example. `other_names` are as for `Options`."""
        keywords = dict(keywords)
        inputs, arg_inputs, kwarg_inputs, dynamic_axes = (keywords.pop(name, None) for name in EXAMPLE_NAMES)
        known = ("args", "kwargs", "dynamic_shapes", "examples", *EXAMPLE_NAMES, *other_names)
        options = Options.parse(keywords, known)
        if _is_module(source):  # Torch-TensorRT wants inputs for a program too, but that has its own example
            own_args = None if _is_empty(args) else args
            args = _only_one(args=own_args, inputs=_as_list(inputs), arg_inputs=_as_list(arg_inputs), default=args)
            kwargs = _only_one(kwargs=kwargs, kwarg_inputs=kwarg_inputs)
        if dynamic_axes is not None:
            axes = DynamicAxes(dynamic_axes, options.get("input_names") or (), options.get("output_names") or ())
            dynamic_shapes = _only_one(dynamic_shapes=dynamic_shapes, dynamic_axes=axes)
        return Request(source, args, kwargs, dynamic_shapes, examples, options)

    @property
    def is_module(self) -> bool:
        return _is_module(self.source)

    def refuse_partitioning(self, because: str) -> None:
        if name := self.options.lists_for_pytorch() or (self.options.dryrun and "dryrun"):
            raise Error(f"{name} has no meaning here, as {because}")

    @cached_property
    def weights(self) -> WeightSources:
        return self.options.weight_sources()

    def opened(self, is_guarded: bool = True) -> _native.Model | Captured:
        """A file is read and imported. A module is exported, but not yet imported."""
        parts = (self.args, self.examples, () if self.kwargs is None else self.kwargs)
        has_example = self.dynamic_shapes is not None or not all(map(_is_empty, parts))
        if isinstance(self.source, str | os.PathLike):
            if has_example:
                raise Error("a file fixes its own inputs and sizes; leave out args, kwargs and dynamic_shapes")
            with step(f"reading {os.fsdecode(self.source)!r}"):
                return _native.Model.load(os.fsencode(self.source), self.weights, self.options.native())
        try:
            from lowbeam._tracing.source import capture
        except ImportError as error:
            raise Error(f"source must be a path, since torch cannot be imported: {error}") from error
        return capture(self.source, self.args, self.kwargs, self.dynamic_shapes, self.examples, has_example, is_guarded)

    def imported(self, opened: _native.Model | Captured) -> _native.Model:
        return opened if isinstance(opened, _native.Model) else opened.imported(self.weights, self.options.native())[1]

    def compiled(self, opened: _native.Model | Captured, target: _native.Target) -> _native.Compilation:
        return self.options.applied_to(self.imported(opened), target)


def _is_module(source: object) -> bool:
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)


def _is_empty(value: object) -> bool:
    return isinstance(value, Sequence | Mapping) and not value


def _as_list(inputs: Any) -> Any:
    return inputs if isinstance(inputs, list | tuple | None) else [inputs]


def _only_one(default: Any = None, **spellings: Any) -> Any:
    given = [name for name, value in spellings.items() if value is not None]
    if len(given) > 1:
        raise Error(f"{given[0]} and {given[1]} say the same thing; give just one")
    return spellings[given[0]] if given else default
