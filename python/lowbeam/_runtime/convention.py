"""Flattens a call with the model's own signature into a list of tensors, and builds its result from the outputs."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lowbeam._native import Error, Mismatch
from lowbeam._runtime.objects import MARK, Objects, constants_among, introduce, named, names_among, names_cache
from lowbeam._runtime.structure import Structure, registered_class


class CallingConvention:
    def __init__(self, text: str) -> None:
        self.text, self.has_objects = text, MARK in text
        try:
            self._read(json.loads(text))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise Error(f"the structure of the model's arguments or result cannot be read: {error!r}") from error

    def _read(self, record: dict[str, Any]) -> None:
        positional, keywords = Structure.parse(record["input_spec"]).children
        count = len(positional.children)
        names = record["parameters"][:count] or [f"args_{i}" for i in range(count)]
        self._parameters = dict(zip([*names, *keywords.context], positional.children + keywords.children, strict=True))
        # A file lists keywords in the order of the example call, which need not be that of `forward`.
        self._positions = names + record["signature"][count:]
        if not record["signature"] and len(keywords.context) == 1:
            self._positions += keywords.context
        self.inputs, self._outputs = record["inputs"], record["outputs"]
        leaves = list(enumerate(self.inputs))
        self.graph_inputs = [(i, leaf["name"], leaf["kind"]) for i, leaf in leaves if leaf["kind"] != "constant"]
        self._constants = [(i, leaf["name"], leaf["value"]) for i, leaf in leaves if leaf["kind"] == "constant"]
        contiguous = dict(record.get("contiguous", {}))
        self._contiguous = [(i, name, contiguous[name]) for i, name, _ in self.graph_inputs if name in contiguous]
        self._kept_alive = constants_among(leaf.get("value") for leaf in (*self.inputs, *self._outputs))
        self._returns_only_tensors = all(leaf["kind"] == "tensor" for leaf in self._outputs)
        self.output = Structure.parse(record["output_spec"])
        if (positional.leaf_count() + keywords.leaf_count(), self.output.leaf_count()) != (
            len(self.inputs),
            len(self._outputs),
        ):
            raise ValueError("it does not match the graph")

    def leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Objects | None]:
        """Returns the value of each of `inputs`, and the objects that `result` will need.

        Raises `Mismatch` if the call does not fit the export, for example if a constant has another value.
        """
        given = self._bind(args, kwargs)
        objects = Objects() if self.has_objects else None
        leaves: list[Any] = []
        for name, structure in self._parameters.items():
            if name not in given and not (structure.kind is None and self._is_none(len(leaves))):
                raise Mismatch(f"argument {name!r} is missing; the model takes {self._names()}")
            structure.flatten(objects.pack(given.get(name)) if objects else given.get(name), name, leaves)

        for index, name, exported in self._constants:
            if (value := leaves[index]) is not exported and not _is_same_constant(value, exported):
                shown = repr(value) if isinstance(value, int | float | str | None) else type(value).__name__
                raise Mismatch(
                    f"input {name!r} is {shown}, but exporting fixed it at {exported!r}; "
                    "export the model again with the new value"
                )
        for index, name, was_contiguous in self._contiguous:
            if hasattr(leaves[index], "is_contiguous") and leaves[index].is_contiguous() != was_contiguous:
                raise Mismatch(
                    f"input {name!r} is {'not ' if was_contiguous else ''}contiguous, unlike the example, which "
                    "changes what the model's writes reach once it is reshaped; export with an example of this layout"
                )
        return leaves, objects

    def outputs(self, arrays: list[Any]) -> list[Any]:
        """The leaves of the result, from an engine's outputs."""
        return arrays if self._returns_only_tensors else self.result_leaves(arrays, lambda x: x.item(), _as_complex)

    def result(self, leaves: Iterable[Any], objects: Objects | None) -> Any:
        outcome = self.output.build(iter(leaves))
        return objects.unpacked_outcome(outcome) if objects else outcome

    def result_leaves(
        self, outputs: list[Any], as_number: Callable[[Any], Any], as_complex: Callable[[Any], Any]
    ) -> list[Any]:
        computed = iter(outputs)

        def value_of(leaf: dict[str, Any]) -> Any:
            if leaf["kind"] == "constant":
                return leaf["value"]
            if leaf["kind"] == "complex":
                return as_complex(next(computed))
            return next(computed) if leaf["kind"] == "tensor" else as_number(next(computed))

        return [value_of(leaf) for leaf in self._outputs]

    def arguments(self) -> dict[str, tuple[Structure, range]]:
        """Each argument's structure and the indices of its leaves in `inputs`, in `forward`'s order if known."""
        arguments, start = {}, 0
        for name, structure in self._parameters.items():
            arguments[name] = structure, range(start, start := start + structure.leaf_count())
        return {name: arguments[name] for name in [*self._positions, *arguments] if name in arguments}

    def cached_leaves(self) -> list[int]:
        """The indices in `inputs` of the leaves of each argument that holds one of transformers' caches."""
        ranges = (leaves for _, leaves in self.arguments().values())
        return [i for leaves in ranges if any(names_cache(self.inputs[j].get("value")) for j in leaves) for i in leaves]

    def names_in_result(self) -> list[str]:
        """The names by which `result` looks up classes and constants."""
        return sorted({*names_among(leaf.get("value") for leaf in self._outputs), *self.output.class_names()})

    @staticmethod
    def meanings_of(names: list[str], classes: Iterable[type]) -> list[Any]:
        """What those names stand for in this process, once it knows these classes."""
        introduce(cls for cls in classes if f"{cls.__module__}.{cls.__qualname__}" in names)
        return [(named(name), registered_class(name)) for name in names]

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._positions):
            by_keyword = [name for name in self._parameters if name not in self._positions]
            advice = f"; pass {', '.join(map(repr, by_keyword))} by keyword, as at export" if by_keyword else ""
            raise Error(f"the model takes {len(self._positions)} positional arguments, but got {len(args)}{advice}")
        given = dict(zip(self._positions, args, strict=False))
        for name, value in kwargs.items():
            if name in given:
                raise Error(f"argument {name!r} is given both by position and by keyword")
            given[name] = value
        for name in given:
            if name not in self._parameters:
                raise Error(f"the model was exported with no argument named {name!r}; it takes {self._names()}")
        return given

    def _is_none(self, index: int) -> bool:
        return self.inputs[index]["kind"] == "constant" and self.inputs[index]["value"] is None

    def _names(self) -> str:
        return ", ".join(map(repr, self._parameters)) or "none"


def _as_complex(pairs: Any) -> Any:
    if not isinstance(pairs, np.ndarray):
        return sys.modules["torch"].view_as_complex(pairs)
    if pairs.dtype == np.float16:
        raise Error("an output is complex32, which NumPy lacks; pass torch tensors instead")
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


def _is_same_constant(value: object, exported: object) -> bool:
    """1, 1.0 and True are equal, but promote differently."""
    is_same_type = isinstance(value, type(exported)) and isinstance(value, bool) == isinstance(exported, bool)
    return is_same_type and (value == exported or repr(value) == repr(exported))
