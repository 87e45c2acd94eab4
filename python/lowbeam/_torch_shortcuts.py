"""Lets `torch.export` work out once what a model's repeated blocks have in common. It uses PyTorch's private API.

The Python code of every block still runs, so nothing rests on the blocks being alike. What is reused is what PyTorch
derives from one operator call alone: its stack trace, and the types of its results.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.fx.passes import shape_prop
from torch.utils import _pytree as pytree

from lowbeam._torch_private import memory_of

_MANY_NODES = 200
_LITERALS = {bool, int, float, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}
_DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@contextlib.contextmanager
def taken() -> Iterator[None]:
    # Nothing reads a node's memory format, which takes symbolic arithmetic to find.
    metadata = partial(shape_prop._extract_tensor_metadata, include_contiguity=False)
    with (
        _generating_code_lazily(),
        _reusing_stack_traces(),
        _reusing_result_types(),
        _without_guards_on_layouts(),
        mock.patch.object(proxy_tensor, "_extract_tensor_metadata", metadata),
    ):
        yield


def _generating_code_lazily() -> contextlib.AbstractContextManager[Any]:
    """Each of the export's passes turns the graph into Python source, which seldom runs. Here it waits for a call."""
    recompile = fx.GraphModule.recompile

    def compile_and_call(module: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        recompile(module)
        return module.forward(*args, **kwargs)

    def later(module: fx.GraphModule) -> Any:
        if len(module.graph.nodes) < _MANY_NODES or type(module.graph._codegen) is not fx.graph.CodeGen:
            return recompile(module)
        type(module).forward = compile_and_call  # each has a class of its own
        return None

    return mock.patch.object(fx.GraphModule, "recompile", later)


def _reusing_stack_traces() -> contextlib.AbstractContextManager[Any]:
    create_node = fx.proxy.TracerBase.create_node
    known: dict[Any, str | None] = {}

    def create(tracer: Any, *args: Any, **kwargs: Any) -> fx.Node:
        if not tracer.record_stack_traces or fx.traceback.has_preserved_node_meta():
            return create_node(tracer, *args, **kwargs)
        frame: Any = sys._getframe()
        places: list[Any] = [type(tracer)]
        while frame := frame.f_back:
            places += (id(frame.f_code), frame.f_lasti)
        if (key := tuple(places)) not in known:
            node = create_node(tracer, *args, **kwargs)
            known[key] = node.stack_trace
            return node
        tracer.record_stack_traces = False
        try:
            node = create_node(tracer, *args, **kwargs)
        finally:
            tracer.record_stack_traces = True
        if known[key]:
            node.stack_trace = known[key]
        return node

    return mock.patch.object(fx.proxy.TracerBase, "create_node", create)


@contextlib.contextmanager
def _without_guards_on_layouts() -> Iterator[None]:
    """To choose a result's strides, PyTorch asks which sizes are 0 or 1, and would record each answer as a guard.

    The importer works out by itself what an operator needs of its sizes. A test in the model's code still gets a guard.
    """
    proxy_call, evaluate = proxy_tensor.proxy_call, symbolic_shapes.ShapeEnv.evaluate_sym_node
    operators: list[Any] = []

    def call(mode: Any, op: Any, *args: Any) -> Any:
        operators.append(op)
        try:
            return proxy_call(mode, op, *args)
        finally:
            operators.pop()

    def answer(environment: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
        if node.pytype is bool and node.hint is not None:
            fact = node.expr if node.hint else ~node.expr
            # With a fallback value, the caller says that it is right whatever the answer, as `contiguous` is.
            is_optional = kwargs.get("fallback_value") is not None and rules_out_0_or_1(fact)
            if _is_about_layout(operators[-1], fact) if operators else is_optional:
                return bool(node.hint)
        return evaluate(environment, node, *args, **kwargs)

    with (
        mock.patch.object(proxy_tensor, "proxy_call", call),
        mock.patch.object(symbolic_shapes.ShapeEnv, "evaluate_sym_node", answer),
    ):
        yield


def _is_about_layout(op: Any, fact: Any) -> bool:
    """An equality unifies sizes, and a bound is what the operator demands. A few operators take meaning from sizes."""
    if op.namespace != "aten" or op.overloadpacket.__name__.lstrip("_").startswith(("linalg_solve", "cross")):
        return False
    compares_strides = isinstance(fact, sympy.Lt | sympy.Gt) and not fact.lhs.is_number and not fact.rhs.is_number
    return isinstance(fact, sympy.Ne) or compares_strides or rules_out_0_or_1(fact)


def rules_out_0_or_1(fact: Any) -> bool:
    """Whether the sympy condition says only that some size is not 1, or not 0, or neither."""
    if isinstance(fact, sympy.Ne):
        return fact.lhs in (0, 1) or fact.rhs in (0, 1)
    if isinstance(fact, sympy.Ge | sympy.Gt | sympy.Le | sympy.Lt):
        return bool(fact.lts == (2 if isinstance(fact, sympy.Ge | sympy.Le) else 1))
    return False


class _Result(NamedTuple):
    like: FakeTensor
    viewed: int | None
    """The index among the flat arguments of the tensor whose memory it shares."""
    is_argument: bool
    metadata: Any

    def anew(self, arguments: list[Any]) -> Any:
        like = self.like
        if self.viewed is not None and self.is_argument:
            return arguments[self.viewed]
        with in_kernel_invocation_manager(like.fake_mode):
            if self.viewed is None:
                meta = torch._lazy_clone(like)  # the one way to new memory that computes nothing with the sizes
            else:
                meta = arguments[self.viewed].as_strided(like.shape, like.stride(), like.storage_offset())
        return FakeTensor(like.fake_mode, meta, like.fake_device)


def _reusing_result_types() -> contextlib.AbstractContextManager[Any]:
    """An operator's result has a type that follows from its arguments' types, as do the guards that finding it adds."""
    proxy_call = proxy_tensor.proxy_call
    known: dict[Any, _Result | None] = {}

    def call(mode: Any, op: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
        flat, structure = pytree.tree_flatten((args, kwargs))
        tracer, key = mode.tracer, _key_of(mode.tracer, op, flat, structure) if pre_dispatch else None
        if key is None or (found := known.get(key)) is None:
            result = proxy_call(mode, op, pre_dispatch, args, kwargs)
            if key is not None and key not in known:
                known[key] = _reusable(tracer, op, flat, result)
            return result
        proxies = pytree.tree_unflatten(proxy_tensor._fetch_proxies_and_all_constant_flag(flat, tracer)[1], structure)
        name = tracer.graph._target_to_str(op.overloadpacket.__name__)
        node = tracer.create_proxy("call_function", op, *proxies, name=name)
        proxy_tensor.track_tensor(result := found.anew(flat), node, constant=None, tracer=tracer)
        node.node.meta.update(val=_detached(result), tensor_meta=found.metadata)
        return result

    return mock.patch.object(proxy_tensor, "proxy_call", call)


def _key_of(tracer: Any, op: Any, arguments: list[Any], structure: Any) -> Any:
    """All that decides the result's type, or None if that is more than types and literals."""
    if op.namespace != "aten" or op._schema.is_mutable or not _DATA_DEPENDENT.isdisjoint(op.tags):
        return None
    if torch.is_grad_enabled() or torch._C._is_any_autocast_enabled() or FakeTensor not in map(type, arguments):
        return None
    key = [tracer, op, structure, torch.get_default_dtype(), torch.is_inference_mode_enabled()]
    for argument in arguments:
        if _is_plain(tracer, argument):
            numbers = *argument.shape, *argument.stride(), argument.storage_offset()
            key.append((argument.dtype, argument.fake_device, argument.requires_grad, *map(_expression_of, numbers)))
        elif type(argument) is torch.SymInt:
            key.append((torch.SymInt, argument.node.expr))
        elif type(argument) in _LITERALS:
            key.append(repr(argument))
        else:
            return None
    return tuple(key)


def _is_plain(tracer: Any, value: Any) -> bool:
    """Whether it is a traced, dense tensor, of whose elements nothing is known."""
    if type(value) is not FakeTensor or value.constant is not None or value.layout != torch.strided:
        return False
    traced = proxy_tensor.get_proxy_slot(value, tracer, None)
    return traced is not None and traced.constant is None and not value.is_conj() and not value.is_neg()


def _expression_of(size: Any) -> Any:
    return size if type(size) is int else size.node.expr


def _reusable(tracer: Any, op: Any, arguments: list[Any], result: Any) -> _Result | None:
    if not _is_plain(tracer, result) or proxy_tensor.get_proxy_slot(result, tracer).proxy.node.target is not op:
        return None
    sizes = *result.shape, *result.stride(), result.storage_offset()
    if any(type(size) is not int and size.node.hint is None for size in sizes):  # it depends on the data
        return None
    shared = [i for i, x in enumerate(arguments) if type(x) is FakeTensor and memory_of(x) == memory_of(result)]
    if len(shared) > 1 or any(arguments[index].dtype != result.dtype for index in shared):
        return None
    metadata = proxy_tensor.get_proxy_slot(result, tracer).proxy.node.meta.get("tensor_meta")
    return _Result(_detached(result), shared[0] if shared else None, any(x is result for x in arguments), metadata)


def _detached(tensor: FakeTensor) -> FakeTensor:
    """An alias that keeps its shape, if the model changes the tensor's in place."""
    with in_kernel_invocation_manager(tensor.fake_mode):
        meta = tensor.detach()
    return FakeTensor(tensor.fake_mode, meta, tensor.fake_device)
