"""Chooses the sizes that `optimize` lets vary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from lowbeam._runtime.objects import names_cache
from lowbeam._tracing.dynamic_shapes import Axes, Size, declared, shape_of
from lowbeam._tracing.example import Example

# transformers' keys and values are [batch, heads, length, depth].
_VARYING_IN_CACHE = (0, 2)


def wanted_sizes(example: Example, given: Any) -> list[list[Axes]]:
    """The ways to try, the most general first. `given` is the user's `dynamic_shapes`."""
    shapes = [shape_of(leaf) if torch.is_tensor(leaf) else () for leaf in example.leaves]
    if given is None:
        wanted = _with_equal_layers(example, _all_sizes(shapes))
    else:
        wanted = declared(example, given, allows_other_names=True)
    without_ones = [
        {axis: size for axis, size in axes.items() if not shape or shape[axis] > 1}
        for axes, shape in zip(wanted, shapes, strict=True)
    ]
    static: list[Axes] = [{} for _ in shapes]
    return [wanted, without_ones, static] if given is None else [wanted, without_ones]


def _all_sizes(shapes: Sequence[Sequence[int]]) -> list[Axes]:
    """Makes every size above 1 dynamic. A size of 1 is usually for broadcasting, unless it is the leading batch."""
    any_size = Size(must_vary=False, min=1)
    is_batch_of_one = next((shape[0] == 1 for shape in shapes if shape), False)
    return [
        {
            axis: any_size
            for axis, length in enumerate(shape)
            if length > 1 or (length == 1 and axis == 0 and is_batch_of_one)
        }
        for shape in shapes
    ]


def _with_equal_layers(example: Example, sizes: list[Axes]) -> list[Axes]:
    """Gives one name to the sizes that agree among a cache's layers of one class, so that those trace alike."""
    pairs = zip(example.paths, example.leaves, strict=True)
    classes = {_parent_of(path): leaf.rpartition(" ")[0] for path, leaf in pairs if names_cache(leaf)}
    names: dict[Any, str] = {}

    def named(path: str, leaf: Any, axes: Axes) -> Axes:
        if (layer := _parent_of(path)) not in classes or not path.endswith(("['keys']", "['values']")):
            return axes
        kinds = {axis: (_parent_of(layer), classes[layer], axis, leaf.size(axis)) for axis in axes}
        varying = (axis for axis in axes if axis in _VARYING_IN_CACHE or leaf.dim() != 4)
        return {
            axis: replace(axes[axis], name=names.setdefault(kinds[axis], f"cache_{len(names)}")) for axis in varying
        }

    return list(map(named, example.paths, example.leaves, sizes))


def _parent_of(path: str) -> str:
    return path.rpartition("[")[0]
