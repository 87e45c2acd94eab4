"""The wrapper that `torch.export` traces in place of the user's module, and what it observes about sizes."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._native import Error
from lowbeam._runtime.objects import Objects
from lowbeam._torch_shortcuts import rules_out_0_or_1
from lowbeam._tracing import autocast, failures, floats
from lowbeam._tracing.decompositions import applying_registered
from lowbeam._tracing.dynamic_shapes import Axes, shape_of
from lowbeam._tracing.effects import SideEffect
from lowbeam._tracing.example import Example, LeafAxis, Parameter
from lowbeam._tracing.recorder import Recorder
from lowbeam._tracing.threads import hidden_from_other_threads


@dataclass
class Observations:
    sizes: dict[LeafAxis, Any] = field(default_factory=dict)
    """The symbolic value of each dynamic size, by leaf and axis."""
    symbols: dict[LeafAxis, Any] = field(default_factory=dict)
    """The symbol that each of those sizes had when the trace began."""
    specialized_at: dict[Any, str | None] = field(default_factory=dict)
    """For each symbol that was specialized to a constant, the line of the model that caused it."""
    branches: dict[Any, tuple[torch.SymBool, str | None]] = field(default_factory=dict)
    """Each condition on sizes that the model's own code tested, with the first line that tested it."""
    unguarded: dict[Any, torch.SymBool] = field(default_factory=dict)
    """The facts that Python code has tested, and that have no guard yet. Each says that a derived size is above 1."""

    def note_branch(self, condition: torch.SymBool, frame: FrameType) -> bool:
        """Returns whether its guard waits until the model has been tried where that size is 1."""
        is_own = failures.is_model_code(frame)
        fact = _torch_private.new_fact(condition) if is_own or frame.f_globals is vars(torch.nn.functional) else None
        if fact is not None and rules_out_0_or_1(fact) and fact.free_symbols <= set(self.symbols.values()):
            self.unguarded[fact] = condition
            return True
        if is_own and (key := _torch_private.expression_of(condition)) not in self.branches:
            self.branches[key] = condition, _current_model_line()
        return False

    def note_specialization(self, symbol: Any) -> None:
        self.specialized_at.setdefault(symbol, _current_model_line())


class Tracee:
    """Unpacks the example's arguments, calls the module, and packs its result."""

    def __init__(self, module: torch.nn.Module, example: Example, sizes: list[Axes], recorder: Recorder | None) -> None:
        """`recorder` may be None only for a module that is already a graph, with no Python code of its own."""
        self._module, self._example, self._sizes, self._recorder = module, example, sizes, recorder
        self._is_exporting = False
        self._objects = Objects()
        self._autocast = autocast.settings()
        self.observations = Observations()
        self.error: Exception | None = None

    def as_module(self) -> torch.nn.Module:
        """Makes the wrapper. It shares the model's attributes, so weights keep their names.

        Its `forward` has one named parameter for each argument of the example.
        """

        def forward(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(zip(self._example.arguments, args, strict=False)) | kwargs
            return self._run(_torch_private.leaves_of({name: arguments[name] for name in self._example.arguments}))

        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self._example.arguments]
        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        members = {"forward": property(lambda _: forward), "__call__": staticmethod(forward)}
        wrapper: torch.nn.Module = object.__new__(type(type(self._module).__name__, (torch.nn.Module,), members))
        object.__setattr__(wrapper, "__dict__", vars(self._module))
        return wrapper

    @contextlib.contextmanager
    def exporting(self) -> Iterator[None]:
        self._is_exporting = True
        try:
            with self.undoing(), hidden_from_other_threads(self._module), _torch_private.without_restoring_attributes():
                yield
        finally:
            self._is_exporting = False

    def undoing(self) -> contextlib.AbstractContextManager[None]:
        """Restores the user's objects on exit."""
        return self._recorder.undoing() if self._recorder else contextlib.nullcontext()

    def _run(self, leaves: list[Any]) -> Any:
        with self._observing(leaves), applying_registered():
            pairs = zip(leaves, self._example.leaves, strict=True)
            leaves = [leaf.item() if type(given) is float and torch.is_tensor(leaf) else leaf for leaf, given in pairs]
            self._objects = objects = Objects()  # the constants among the results live as long as the export
            args, kwargs = objects.unpack(self._example.with_leaves(leaves).as_call())
            values = kwargs.pop(floats.ARGUMENT, ())
            run = partial(self._call_model, args, kwargs)
            if self._recorder is None:
                return objects.packed_outcome(run)
            if not self._is_exporting:
                return objects.packed_outcome(partial(self._recorder.run_eagerly, run, values))
            traced = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, torch.SymFloat)}
            with self._recorder.conditions.recording(traced, self._example.leaves):
                trace = partial(self._recorder.trace, run, (args, kwargs), objects.known(), values)
                try:
                    return objects.packed_outcome(trace)
                except SideEffect as effect:
                    raise self._stopped_by(effect) from None

    def _stopped_by(self, error: Exception) -> Error:
        """Saves the error and returns one to raise instead. Given the original, PyTorch would print the graph."""
        self.error = error
        return Error("the model raised an exception")

    def _call_model(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call: Callable[..., Any] = (self._recorder and self._recorder.call) or self._module
        if isinstance(self._module, torch.fx.GraphModule) and not _torch_private.hooks_of(self._module):
            call = interpreted(self._module)
        try:
            # The graph shows autocast's casts only if the region begins inside it.
            with autocast.region(self._autocast, enabled=True):
                return call(*args, **kwargs)
        except Exception as error:
            raise self._stopped_by(error) from None

    def _observing(self, leaves: list[Any]) -> contextlib.AbstractContextManager[None]:
        """Returns a context that fills in `observations`. Also constrains sizes with the same name to be equal."""
        seen = self.observations
        symbolic: dict[LeafAxis, torch.SymInt] = {}
        named: dict[str, torch.SymInt] = {}
        for index, (leaf, axes) in enumerate(zip(leaves, self._sizes, strict=True)):
            for axis, size in axes.items():
                if not isinstance(value := next(iter(shape_of(leaf)[axis:]), None), torch.SymInt):
                    continue
                if size.name and not size.dim and named.setdefault(size.name, value) is not value:
                    _torch_private.require_equal(value, named[size.name])
                symbolic[index, axis] = value
        if not symbolic:  # for example in an eager run
            return contextlib.nullcontext()
        seen.sizes = symbolic
        seen.symbols = {leaf_axis: _torch_private.expression_of(value) for leaf_axis, value in symbolic.items()}
        return _torch_private.observing_sizes(next(iter(symbolic.values())), seen.note_branch, seen.note_specialization)


class _Interpreter(torch.fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return _torch_private.with_public_autocast(target)(*args, **kwargs)


def interpreted(module: torch.fx.GraphModule) -> Callable[..., Any]:
    """Runs the graph node by node, so that a new trace keeps each node's original line and module."""

    def call(*args: Any, **kwargs: Any) -> Any:
        interpreter = _Interpreter(module)
        interpreter.extra_traceback = False
        with torch.fx.traceback.preserve_node_meta():
            return interpreter.run(*inspect.signature(module.forward).bind(*args, **kwargs).args)

    return call


def _current_model_line() -> str | None:
    frames = traceback.walk_stack(sys._getframe())
    inside = itertools.takewhile(lambda entry: entry[0].f_code is not Tracee._run.__code__, frames)
    return failures.first_model_line(inside)
