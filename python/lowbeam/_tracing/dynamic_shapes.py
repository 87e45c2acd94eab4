"""Which sizes of an example may vary: as the user says, or as further examples show."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch.export import Dim

from lowbeam import _torch_private
from lowbeam._native import Error
from lowbeam._runtime.objects import is_packed_object
from lowbeam._tracing.example import Example, Parameter

_NO_MAXIMUM = 2**62


@dataclass(frozen=True)
class Size:
    """A size that may vary."""

    name: str | None = None
    must_vary: bool = True
    """Whether it is an error if the model turns out to fix it."""
    min: int | None = None
    max: int | None = None
    dim: Any = None
    """PyTorch's `Dim`, if it is a multiple or an offset of another, or another is derived from it."""


Axes: TypeAlias = dict[int, Size]
"""The dynamic sizes of one leaf of an example. A number counts as having axis 0."""


def shape_of(leaf: Any) -> tuple[Any, ...]:
    return tuple(leaf.shape) if isinstance(leaf, torch.Tensor) else (leaf,)


def is_number(leaf: object) -> bool:
    return type(leaf) in (int, float)


def declared(example: Example, shapes: Any, allows_other_names: bool = False) -> list[Axes]:
    if isinstance(shapes, tuple | list) or (isinstance(shapes, Mapping) and not _is_by_axis(shapes)):
        by_name = _by_argument(example, shapes)
        for name in by_name:
            if name not in example.arguments and not allows_other_names:
                raise Error(f"dynamic_shapes names {name!r}, but the example has only {list(example.arguments)}")
        parts = [_spread(value, by_name.get(name), name) for name, value in example.arguments.items()]
        sizes = [axes for part in parts for axes in part]
    else:
        sizes = list(_spread(example.arguments, shapes, "the example"))

    derivations = [_torch_private.dim_derivation(size.dim) for axes in sizes for size in axes.values()]
    roots = [derivation[0] for derivation in derivations if derivation]

    def loosened(size: Size) -> Size:
        """PyTorch wants a `Dim` to spell out every bound and relation that tracing finds, so few are kept."""
        is_needed = _torch_private.dim_derivation(size.dim) or any(size.dim is root for root in roots)
        return size if is_needed else replace(size, dim=None)

    return [{axis: loosened(size) for axis, size in axes.items()} for axes in sizes]


def inferred(examples: Sequence[Example]) -> list[Axes]:
    """The sizes that differ between the examples, for each leaf of the first."""
    first = examples[0]
    sizes: list[Axes] = [{} for _ in first.leaves]
    for number, other in enumerate(examples[1:], 2):
        leaves = dict(zip(other.paths, other.leaves, strict=True))
        if odd := sorted(leaves.keys() ^ set(first.paths)):
            raise Error(f"only one of the examples 1 and {number} has {odd[0]}; they must have the same arguments")
        for axes, place, leaf in zip(sizes, first.paths, first.leaves, strict=True):
            if _kind_of(leaf) != _kind_of(leaves[place]):
                kinds = f"{_kind_of(leaf)} in example 1, but {_kind_of(leaves[place])} in example {number}"
                raise Error(f"{place} is {kinds}; only sizes and numbers may differ")
            pairs = enumerate(zip(shape_of(leaf), shape_of(leaves[place]), strict=True))
            axes.update({axis: Size() for axis, (a, b) in pairs if a != b})
    return sizes


def _kind_of(leaf: Any) -> str:
    if isinstance(leaf, torch.Tensor):
        return f"a {leaf.dtype} tensor of rank {leaf.dim()}"
    return type(leaf).__name__ if is_number(leaf) else repr(leaf)


def _is_by_axis(shapes: Any) -> bool:
    return isinstance(shapes, Mapping) and all(isinstance(key, int) and _is_single(s) for key, s in shapes.items())


def _is_single(shapes: Any) -> bool:
    return not isinstance(shapes, Mapping | tuple | list)


def _by_argument(example: Example, shapes: Any) -> dict[str, Any]:
    """PyTorch nests what goes to `*args` and `**kwargs`, and lists arguments in `forward`'s order. Flat will do too."""
    args, kwargs = example.as_call()
    bound = example.signature.bind(*args, **kwargs).arguments
    groups: dict[str, list[str]] = {}
    for name, value in bound.items():
        if example.signature.parameters[name].kind == Parameter.VAR_POSITIONAL:
            groups[name] = [f"{name}_{index}" for index in range(len(value))]
        elif example.signature.parameters[name].kind == Parameter.VAR_KEYWORD:
            groups[name] = list(value)

    def is_nested(name: str, spec: Any) -> bool:
        is_whole = isinstance(spec, Mapping | tuple | list) and not _is_by_axis(spec)
        return name in groups and is_whole and (isinstance(spec, Mapping) or len(spec) == len(groups[name]))

    if not isinstance(shapes, Mapping):
        is_grouped = len(shapes) == len(bound) and any(map(is_nested, bound, shapes))
        names = list(bound) if is_grouped else [member for name in bound for member in groups.get(name, [name])]
        if len(shapes) > len(names):
            raise Error(f"dynamic_shapes has {len(shapes)} entries, but the example has only {names}")
        shapes = dict(zip(names, shapes, strict=False))
    by_name: dict[str, Any] = {}
    for name, spec in shapes.items():
        if is_nested(name, spec):
            by_name.update(spec if isinstance(spec, Mapping) else zip(groups[name], spec, strict=True))
        else:
            by_name.update(dict.fromkeys(groups.get(name, [name]), spec))
    return by_name


def _spread(value: Any, shapes: Any, place: str, is_inherited: bool = False) -> Iterator[Axes]:
    """What is said of a container's axes holds for each tensor in it that has them."""
    children = _torch_private.children_of(value)
    if children is None:
        yield _axes_of(value, shapes, place, is_inherited)
        return
    if is_packed_object(value) and isinstance(shapes, tuple | list):
        shapes = _common_axes(shapes, place)
    is_inherited = _is_single(shapes) or _is_by_axis(shapes)
    if is_inherited:
        shapes = dict.fromkeys(children, shapes)
    elif not isinstance(shapes, Mapping):
        if len(shapes) != len(children):
            raise Error(f"dynamic_shapes has {len(shapes)} entries for {place}, which has {len(children)} items")
        shapes = dict(zip(children, shapes, strict=True))
    if odd := [key for key in shapes if key not in children]:
        raise Error(f"dynamic_shapes names {place}[{odd[0]!r}], but the example has only {list(children)} there")
    for key, child in children.items():
        yield from _spread(child, shapes.get(key), f"{place}[{key!r}]", is_inherited)


def _common_axes(shapes: Any, place: str) -> Any:
    """PyTorch describes a cache by lists, with one entry for each tensor."""
    entries = [_common_axes(entry, place) if isinstance(entry, tuple | list) else entry for entry in shapes]
    if not entries or any(entry != entries[0] for entry in entries):
        raise Error(f"dynamic_shapes must describe {place} by one dict of axes, or by the names of its attributes")
    return entries[0]


def _axes_of(leaf: Any, shapes: Any, place: str, is_inherited: bool) -> Axes:
    if not isinstance(leaf, torch.Tensor):
        if is_inherited or not shapes:
            return {}
        if not is_number(leaf) or not _is_single(shapes):
            raise Error(f"dynamic_shapes gives {shapes!r} for {place}, which is {leaf!r}")
    rank = len(shape_of(leaf))
    if _is_single(shapes):
        size = _size_from(shapes, place)
        if size and size.name and rank > 1:
            raise Error(f"dynamic_shapes must say which axis of {place} it means, as in {{0: {size.name!r}}}")
        return dict.fromkeys(range(rank), size) if size else {}
    axes = {}
    for axis, entry in shapes.items() if isinstance(shapes, Mapping) else enumerate(shapes):
        if isinstance(axis, int) and -rank <= axis < rank:
            if size := _size_from(entry, place):
                axes[axis % rank] = size
        elif not is_inherited:
            raise Error(f"dynamic_shapes names axis {axis!r} of {place}, whose shape is {list(leaf.shape)}")
    return axes


def _size_from(entry: Any, place: str) -> Size | None:
    hint = _torch_private.dim_hint(entry)
    if entry is None or isinstance(entry, int) or hint == "STATIC":
        return None
    if isinstance(entry, str):
        return Size(entry)
    if hint:
        return Size(None, hint == "DYNAMIC", entry.min, entry.max)
    if not isinstance(entry, Dim):
        raise Error(f"dynamic_shapes gives {entry!r} for {place}; a size is a string, a Dim or None")
    return Size(entry.__name__, True, entry.min, int(entry.max) if entry.max < _NO_MAXIMUM else None, entry)
