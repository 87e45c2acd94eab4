"""Compiles a module when it is called, and again for each call that no earlier compile can take."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from lowbeam._hybrid.live_weights import LiveAssemblies
from lowbeam._hybrid.partition import Partition, partition, placed
from lowbeam._native import Error, Mismatch
from lowbeam._options import Options
from lowbeam._progress import debugging, logger
from lowbeam._tracing import autocast
from lowbeam._tracing.dynamic_shapes import Axes, Size, is_number
from lowbeam._tracing.example import Example
from lowbeam._tracing.export import export

# Each has its own packed weights.
_MAX_VARIANTS = 8


class ExportError(Error):
    """`torch.export` cannot capture the module."""


@dataclass
class _Variant:
    form: Any
    """What a call must share with the example beyond its arguments' values."""
    partition: Partition
    constants: dict[str, Any]
    """Weights that tracing made of the code's literals."""
    assemblies: LiveAssemblies

    def call(self, weights: Mapping[str, torch.Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, objects = self.partition.convention.leaves(args, kwargs)
        weights = {**weights, **self.constants} if self.constants else weights
        return self.partition.convention.result(self.assemblies.assembly_for(weights).run(weights, leaves), objects)


class Variants:
    def __init__(self, attempts: Callable[[Example], Iterable[list[Axes]]], options: Options) -> None:
        """`attempts` gives the dynamic sizes to try for an example, the most general first."""
        self._attempts, self._options = attempts, options
        self._variants: list[_Variant] = []
        """The one that was used last comes first."""
        self._numbers: dict[Any, dict[str, Any]] = {}
        self._varying: set[str] = set()
        self._lock = threading.RLock()
        self.compile_count = 0

    def call(
        self,
        module: Callable[[], torch.nn.Module],
        weights: Mapping[str, torch.Tensor],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """`weights` are the module's, as they are now."""
        form = len(args), frozenset(kwargs), autocast.settings()
        reason = None
        with self._lock:
            for index, variant in enumerate(self._variants):
                try:
                    if variant.form != form:
                        raise Mismatch("it has other arguments, or autocast has changed")
                    result = variant.call(weights, args, kwargs)
                except Mismatch as mismatch:
                    reason = reason or str(mismatch)
                    continue
                self._variants.insert(0, self._variants.pop(index))
                return result
            with debugging(self._options.debug):
                if reason:
                    logger.info("a call needs another compile: %s", reason)
                variant, result = self._compile(module(), form, weights, args, kwargs)
            self.compile_count += 1
            self._variants = [variant, *self._variants[: _MAX_VARIANTS - 1]]
            if self.compile_count == _MAX_VARIANTS + 1:
                warnings.warn(f"lowbeam has compiled this {self.compile_count} times; last as {reason}", stacklevel=2)
            return result

    def forget(self) -> None:
        with self._lock:
            self._variants = []

    def _compile(
        self,
        module: torch.nn.Module,
        form: Any,
        weights: Mapping[str, torch.Tensor],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> tuple[_Variant, Any]:
        example = Example.of(module, args, kwargs)
        options = replace(
            self._options, device=self._options.device or _device_of([*example.leaves, *weights.values()])
        )
        failure: Error | None = None
        for sizes in self._with_varying_numbers(example, form):
            try:
                try:
                    captured, notes = export(module, example, sizes)
                except Error as error:
                    raise ExportError(str(error)) from None
                for note in notes:
                    logger.debug("%s", note)
                logger.debug("the exported program:\n%s", captured.program)
                placement = placed(captured, self._options)
                parts = partition(placement)
                constants = {name: x for name, x in placement.source.weights().items() if name not in weights}
                assemblies = LiveAssemblies(parts, {**weights, **constants}, options)
                variant = _Variant(form, parts, constants, assemblies)
                return variant, variant.call(weights, args, kwargs)
            except (ExportError, Mismatch) as error:
                logger.info("these dynamic sizes will not do: %s", failure := error)
        assert failure is not None
        raise failure

    def _with_varying_numbers(self, example: Example, form: Any) -> Iterable[list[Axes]]:
        """A number is a constant until it is seen to change."""
        numbers = {place: leaf for place, leaf in zip(example.places, example.leaves, strict=True) if is_number(leaf)}
        earlier = self._numbers.setdefault(form, {})
        self._varying |= {place for place, number in numbers.items() if earlier.setdefault(place, number) != number}
        tried = []
        for varying in (self._varying & numbers.keys(), set()):
            for sizes in self._attempts(example):
                pairs = zip(example.places, sizes, strict=True)
                sizes = [{0: Size(must_vary=False)} if place in varying else axes for place, axes in pairs]
                if sizes not in tried:
                    tried.append(sizes)
                    yield sizes


def _device_of(values: Iterable[Any]) -> str:
    """Some tensors of a model on a GPU, such as counters, may be on the CPU."""
    gpus = sorted({str(value.device) for value in values if isinstance(value, torch.Tensor) and value.is_cuda})
    if len(gpus) > 1:
        raise Error(
            f"the model's tensors are on {' and '.join(gpus)}, but an engine runs on one GPU; optimize each part"
        )
    return gpus[0] if gpus else "cpu"
