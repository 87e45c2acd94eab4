"""What the public functions make of their common arguments."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from lowbeam import _native
from lowbeam._native import Error
from lowbeam._progress import step
from lowbeam._runtime.arrays import WeightSources

if TYPE_CHECKING:
    import torch

    from lowbeam._tracing.capture import Captured

Path: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "torch.nn.Module | torch.export.ExportedProgram | Path"
Examples: TypeAlias = "Sequence[tuple[Any, ...] | Mapping[str, Any]]"


def opened_source(
    source: Source,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    sizes: Any,
    examples: Examples,
    weights: WeightSources | None = None,
    is_guarded: bool = True,
    threads: int | None = None,
) -> _native.Model | Captured:
    parts = (args, examples, () if kwargs is None else kwargs)
    has_example = sizes is not None or any(not isinstance(part, Sequence | Mapping) or len(part) for part in parts)
    if isinstance(source, str | os.PathLike):
        if has_example:
            raise Error("a file fixes its own inputs and sizes; leave out args, kwargs and dynamic_shapes")
        with step(f"reading {os.fsdecode(source)!r}"):
            return _native.Model.load(os.fsencode(source), weights or [], threads)
    try:
        from lowbeam._tracing.source import capture
    except ImportError as error:
        raise Error(f"source must be a path, since torch cannot be imported: {error}") from error
    return capture(source, args, kwargs, sizes, examples, has_example, is_guarded)


def model_of(opened: _native.Model | Captured, weights: WeightSources) -> _native.Model:
    return opened if isinstance(opened, _native.Model) else opened.imported(weights)[1]


def strings(name: str, values: Sequence[str] | None) -> list[str]:
    if isinstance(values, str) or not all(isinstance(value, str) for value in values or ()):
        raise Error(f"{name} must be a list of strings, not {values!r}")
    return list(values or ())


def precision_of(precision: object, keep_float32: Sequence[str]) -> tuple[str, list[str]]:
    """As `Model.with_precision` takes them."""
    return "" if precision is None else str(precision).removeprefix("torch."), strings("keep_float32", keep_float32)
