"""Compiles a module when it is called, and again for each call that no earlier compile can take."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import torch

from lowbeam._caching.store import Found, Store
from lowbeam._jit.live_weights import LivePartitions
from lowbeam._native import Error, Mismatch
from lowbeam._options import Options
from lowbeam._partition.partition import Partition, announced, partition, placed_quietly
from lowbeam._partition.placement import Placement
from lowbeam._progress import debugging, logger
from lowbeam._tracing import autocast, collector
from lowbeam._tracing.dynamic_shapes import Axes, Size, is_number
from lowbeam._tracing.effects import SideEffect
from lowbeam._tracing.example import Example
from lowbeam._tracing.export import export
from lowbeam._tracing.failures import BranchOnData
from lowbeam._tracing.recorder import Recorder

_MAX_VARIANTS = 8

V = TypeVar("V")


class ExportError(Error):
    """`torch.export` cannot capture the module."""


class NeedsPython(ExportError):
    """The module's code branches on data."""


def placed_program(
    module: torch.nn.Module, example: Example, sizes: list[Axes], recorder: Recorder | None, options: Options
) -> Placement:
    try:
        captured, notes = export(module, example, sizes, recorder)
    except SideEffect:
        raise
    except BranchOnData as error:
        raise NeedsPython(str(error)) from None
    except Error as error:
        raise ExportError(str(error)) from None
    for note in notes:
        logger.debug("%s", note)
    logger.debug("the exported program:\n%s", captured.program)
    return placed_quietly(captured, options)


class Variant:
    """One exported program. It keeps none of the module's weights, which come with each call."""

    def __init__(
        self, parts: Partition, constants: dict[str, Any], example: Example, given: Mapping[str, Any], options: Options
    ) -> None:
        """`given` are the weights that calls will bring. Tracing has made the `constants` from the code's literals."""
        self.partition, self._constants = parts, constants
        self.cache_entry: str | None = None
        if not options.get("device") and not options.get("target"):
            options = options.with_settings(device=_device_of([*example.leaves, *given.values()]))
        self._live = LivePartitions(parts, {**given, **constants}, options)

    @staticmethod
    def of(placement: Placement, example: Example, given: Mapping[str, Any], options: Options) -> Variant:
        constants = {name: x for name, x in placement.source.weights().items() if name not in given}
        return Variant(partition(announced(placement, options)), constants, example, given, options)

    @staticmethod
    def cached(found: Found[Any], example: Example, given: Mapping[str, Any], options: Options) -> Variant:
        variant = Variant(found.partition, found.constants, example, given, options)
        variant.cache_entry = found.name
        return variant

    def keep_in(self, store: Store, header: Callable[[], dict[str, Any]], placement: Placement) -> None:
        self.cache_entry = store.keep(header, placement, self.partition, self._constants)

    def call(self, weights: Mapping[str, torch.Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A `Mismatch` means that nothing has run."""
        leaves, objects = self.partition.convention.leaves(args, kwargs)
        return self.partition.convention.result(self.run(weights, leaves), objects)

    def run(self, weights: Mapping[str, torch.Tensor], leaves: list[Any]) -> Any:
        weights = {**weights, **self._constants} if self._constants else weights
        return self._live.compiled_for(weights).run(weights, leaves)


Attempts = Callable[[], Iterable[Callable[[], V]]]
"""Gives the ways to compile for a call, the most general first."""


class Variants(Generic[V]):
    """The compiled graphs of one module, and the rule for compiling another. Calls run one at a time."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._variants: list[tuple[Any, V]] = []
        """Each with the form of its calls. The one that was used last comes first."""
        self._numbers: dict[Any, dict[str, Any]] = {}
        self._varying: set[str] = set()
        self.lock = threading.RLock()
        self.compile_count = 0

    def __iter__(self) -> Iterator[V]:
        return (variant for _, variant in self._variants)

    def call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], run: Callable[[V], Any], attempts: Attempts[V]
    ) -> Any:
        """`run` makes the call with one variant, or raises `Mismatch` before it has done anything."""
        form, reason = form_of(args, kwargs), None
        with self.lock:
            for index, (own_form, variant) in enumerate(self._variants):
                if own_form != form:
                    continue
                try:
                    result = run(variant)
                except Mismatch as mismatch:
                    reason = reason or str(mismatch)
                    continue
                self._variants.insert(0, self._variants.pop(index))
                return result
            return self.add(form, run, attempts, reason or "it has other arguments, or autocast has changed")

    def add(self, form: Any, run: Callable[[V], Any], attempts: Attempts[V], reason: str) -> Any:
        """Keeps the first attempt that `run` does not find a mismatch."""
        failure: Error | None = None
        with debugging(self._options.debug), collector.paused():  # until the exported program is garbage
            if self._variants:
                logger.info("a call needs another compile: %s", reason)
            for attempt in attempts():
                try:
                    variant = attempt()
                    self._keep(form, variant)
                    result = run(variant)
                except ExportError as error:
                    logger.info("this attempt will not do: %s", failure := error)
                except Mismatch as error:
                    logger.info("these dynamic sizes will not do: %s", failure := error)
                    self._variants = [entry for entry in self._variants if entry[1] is not variant]
                    self.compile_count -= 1
                else:
                    if self.compile_count == _MAX_VARIANTS + 1:
                        message = f"lowbeam has compiled this {self.compile_count} times; last as {reason}"
                        warnings.warn(message, stacklevel=2)
                    return result
        raise (NeedsPython if isinstance(failure, NeedsPython) else ExportError)(str(failure))

    def with_varying_numbers(self, example: Example, wanted: list[list[Axes]]) -> Iterator[list[Axes]]:
        """The `wanted` dynamic sizes, with the arguments' numbers and without. One is constant until seen to change."""
        numbers = {place: leaf for place, leaf in zip(example.paths, example.leaves, strict=True) if is_number(leaf)}
        earlier = self._numbers.setdefault(form_of(*example.as_call()), {})
        self._varying |= {place for place, number in numbers.items() if earlier.setdefault(place, number) != number}
        tried = []
        for varying in (self._varying & numbers.keys(), set()):
            for sizes in wanted:
                pairs = zip(example.paths, sizes, strict=True)
                sizes = [{0: Size(must_vary=False)} if place in varying else axes for place, axes in pairs]
                if sizes not in tried:
                    tried.append(sizes)
                    yield sizes

    def _keep(self, form: Any, variant: V) -> None:
        """Before it runs, so that a call which fails on its data does not cost the compile."""
        self.compile_count += 1
        self._variants = [(form, variant), *self._variants[: _MAX_VARIANTS - 1]]


def form_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What a call must share with a variant's example, beyond its arguments' values."""
    return len(args), frozenset(kwargs), autocast.settings(), torch.get_default_dtype()


def _device_of(values: Iterable[Any]) -> str:
    """Some tensors of a model on a GPU, such as counters, may be on the CPU."""
    gpus = sorted({str(value.device) for value in values if isinstance(value, torch.Tensor) and value.is_cuda})
    if len(gpus) > 1:
        raise Error(
            f"the model's tensors are on {' and '.join(gpus)}, but an engine runs on one GPU; optimize each part"
        )
    return gpus[0] if gpus else "cpu"
