"""The backend that `torch.compile(model, backend="lowbeam")` finds by its entry point."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch import fx

from lowbeam import _torch_private
from lowbeam._caching import dynamo
from lowbeam._caching.store import Store
from lowbeam._jit.variants import ExportError, Variant, Variants, placed_program
from lowbeam._native import Error, SharedInputs
from lowbeam._options import Options
from lowbeam._partition import modules
from lowbeam._progress import FallbackWarning
from lowbeam._runtime import gradients
from lowbeam._tracing.dynamic_shapes import Axes, Size
from lowbeam._tracing.example import Example
from lowbeam._tracing.tracee import interpreted


def backend(
    graph: fx.GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Errors wait for the call, where Dynamo neither wraps nor suppresses them. There is nothing for `mode` to tune."""
    _torch_private.make_dynamo_guard_hooks()
    try:
        return _Graph(graph, inputs, Options.parse(options or {}).require_live_weights()).call
    except Error as error:
        message = str(error)

    def refuse(*_: Any) -> NoReturn:
        raise Error(message)

    return refuse


class _Graph:
    """Dynamo passes everything as an argument. This sorts the arguments, and has the rest done as for any module."""

    def __init__(self, graph: fx.GraphModule, inputs: Sequence[Any], options: Options) -> None:
        _torch_private.use_plain_module_paths(graph.graph)
        known = (module for node in graph.graph.nodes for module in modules.modules_around(node))
        if complaint := modules.unmatched_name(known, options):  # it may well name one in another graph
            warnings.warn(f"in one of Dynamo's graphs, {complaint}", stacklevel=2)
        results: Any = graph.graph.output_node().args[0]
        self._needs_gradient = [
            isinstance(x, fx.Node) and _requires_grad([_torch_private.dynamo_example(x)]) for x in results
        ]
        self._stops_gradients = _requires_grad(inputs) and not any(self._needs_gradient)
        self._graph, self._options = graph, options
        self._grad_mode = _torch_private.grad_mode_left_by(graph.graph)
        self._is_in_pytorch = False

        placeholders = graph.graph.find_nodes(op="placeholder")
        examples = [_torch_private.dynamo_example(node) for node in placeholders]
        self._weights = {
            node.name: index
            for index, (node, given) in enumerate(zip(placeholders, inputs, strict=True))
            if (isinstance(given, torch.nn.Parameter) or _torch_private.is_dynamo_buffer(node))
            and not _dynamic_axes(examples[index])
        }
        self._floats = {index for index, node in enumerate(placeholders) if _is_float(node, examples[index])}
        axis_of = {name: (i, axis) for i, x in enumerate(examples) for axis, name in _dynamic_axes(x).items()}
        names = {index: _name_of(x) for index, x in enumerate(examples) if isinstance(x, torch.SymInt)}
        self._sizes = {index: axis_of[name] for index, name in names.items() if name in axis_of}
        self._inputs = sorted(set(range(len(inputs))) - set(self._weights.values()) - self._sizes.keys())

        def axes_of(index: int) -> Axes:
            axes = {0: names[index]} if index in names else _dynamic_axes(examples[index])
            return {axis: Size(name if name.isidentifier() else None, must_vary=False) for axis, name in axes.items()}

        self._dynamic = [axes_of(index) for index in self._inputs]
        self._variants: Variants[Variant] = Variants(options)

    def call(self, *args: Any) -> Any:
        if self._is_in_pytorch:
            return self._graph(*args)
        # Not every release of Dynamo traces again when a parameter's requires_grad changes.
        is_tracked = torch.is_grad_enabled() and _requires_grad(args)
        barrier = gradients.Barrier(args) if is_tracked else None
        try:
            results = self._call_engines(args)
        except (ExportError, SharedInputs) as error:
            if self._options.require_full_compilation:
                raise
            warnings.warn(f"lowbeam leaves a whole graph to PyTorch: {error}", FallbackWarning, stacklevel=2)
            self._is_in_pytorch = True
            return self._graph(*args)
        if barrier:
            is_known = self._stops_gradients or any(self._needs_gradient)
            results = barrier.behind(results, self._needs_gradient if is_known else [True] * len(results))
        if self._grad_mode is not None:
            torch.set_grad_enabled(self._grad_mode)
        return results

    def _call_engines(self, args: tuple[Any, ...]) -> Any:
        weights = dict(zip(self._weights, map(args.__getitem__, self._weights.values()), strict=True))
        inputs = tuple([args[index].item() if index in self._floats else args[index] for index in self._inputs])

        def attempts() -> Iterator[Callable[[], Variant]]:
            example = Example.of(module := _Module(weights, self._run), inputs, {})
            all_sizes = list(self._variants.with_varying_numbers(example, [self._dynamic, [{} for _ in self._dynamic]]))
            layout = self._weights, sorted(self._floats), self._sizes, repr(self._dynamic)
            store = Store(lambda: [dynamo.key_of(self._graph, weights), layout], example, self._options)
            for found in store.find(lambda header: header, [variant.cache_entry for variant in self._variants]):
                yield partial(Variant.cached, found, example, weights, self._options)
            for sizes in all_sizes:
                yield partial(traced, module, example, sizes, store)

        def traced(module: torch.nn.Module, example: Example, sizes: list[Axes], store: Store) -> Variant:
            placement = placed_program(module, example, sizes, None, self._options)
            variant = Variant.of(placement, example, weights, self._options)
            variant.keep_in(store, dict, placement)
            return variant

        return self._variants.call(inputs, {}, lambda variant: variant.call(weights, inputs, {}), attempts)

    def _run(self, module: torch.nn.Module, inputs: Sequence[Any]) -> Any:
        args = dict(zip(self._inputs, inputs, strict=True))
        args |= {index: getattr(module, name) for name, index in self._weights.items()}
        args |= {index: args[tensor].size(axis) for index, (tensor, axis) in self._sizes.items()}
        args |= {index: SimpleNamespace(item=lambda value=args[index]: value) for index in self._floats}
        return interpreted(self._graph)(*(args[index] for index in range(len(args))))


class _Module(torch.nn.Module):
    def __init__(self, weights: dict[str, torch.Tensor], run: Callable[[torch.nn.Module, Sequence[Any]], Any]) -> None:
        super().__init__()
        self._run = run
        for name, weight in weights.items():
            setattr(self, name, weight) if isinstance(weight, torch.nn.Parameter) else self.register_buffer(
                name, weight
            )

    def forward(self, *inputs: Any) -> Any:
        return self._run(self, inputs)


def _requires_grad(values: Iterable[Any]) -> bool:
    return any(isinstance(value, torch.Tensor) and value.requires_grad for value in values)


def _name_of(size: Any) -> str:
    return str(_torch_private.expression_of(size))


def _dynamic_axes(example: Any) -> dict[int, str]:
    sizes = enumerate(example.shape) if isinstance(example, torch.Tensor) else ()
    symbolic = ((axis, size) for axis, size in sizes if isinstance(size, torch.SymInt))
    return {axis: _name_of(size) for axis, size in symbolic if not _torch_private.expression_of(size).is_number}


def _is_float(placeholder: fx.Node, example: Any) -> bool:
    """Dynamo wraps in a tensor any float that might vary. Few do, and many operators need theirs to be constant."""
    is_scalar = isinstance(example, torch.Tensor) and example.dim() == 0 and example.dtype == torch.float64
    return is_scalar and all(user.op == "call_method" and user.target == "item" for user in placeholder.users)
