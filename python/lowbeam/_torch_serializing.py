"""Serialises an exported program's graph. It uses PyTorch's private API."""

from __future__ import annotations

import contextlib
import json
import math
import operator
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from lowbeam._native import Error


def serialized(program: ExportedProgram) -> Any:
    """The graph as a `.pt2` file stores it. PyTorch's `serialize` would spend seconds pickling the weights too."""
    from torch._export.serde import schema, serialize

    serializer: Any = serialize.GraphModuleSerializer(program.graph_signature, program.module_call_graph)
    serialize_outputs = serializer.serialize_outputs

    def serialize_with_placeholders(node: torch.fx.Node) -> Any:
        """PyTorch cannot serialise a symbolic int or a rare dtype among a node's results. Replaces unused ones."""
        results = node.meta.get("val")
        if not isinstance(results, tuple | list):
            return serialize_outputs(node)
        read = {user.args[1] for user in node.users if user.users}
        node.meta["val"] = [result if i in read else _serializable(result) for i, result in enumerate(results)]
        try:
            return serialize_outputs(node)
        finally:
            node.meta["val"] = results

    serializer.serialize_outputs = serialize_with_placeholders  # the class is final
    serializer.serialize_treespec = lambda spec: json.dumps([1, _spec_record(spec)])
    # The serialiser rejects these functions of a size only because its set does not list them.
    unlisted = {math.ceil, math.floor, round, operator.abs, torch.sym_sum} - serialize._SYM_OPS
    serialize._SYM_OPS.update(unlisted)
    vars(program.graph_module)["print_readable"] = lambda **_: ""  # PyTorch would print the graph for a log
    serialize_type = serialize.serialize_tensor_meta
    types: dict[Any, Any] = {}

    def serialize_type_once(x: Any) -> Any:
        """A model's many tensors have few types, and sympy is slow to print their sizes."""
        if x.layout != torch.strided:
            return serialize_type(x)
        sizes = (size if type(size) is int else size.node.expr for size in (*x.shape, *x.stride(), x.storage_offset()))
        if (key := (x.dtype, x.device, x.requires_grad, *sizes)) not in types:
            types[key] = _Json(_as_json(serialize_type(x)))
        return types[key]

    serialize.serialize_tensor_meta = serialize_type_once  # type: ignore[assignment]
    try:
        with _without_block_masks(program.graph_module), mock.patch.object(serialize.log, "disabled", True):
            graph_module = serializer.serialize(program.graph_module)
        parts = {
            "graph_module": graph_module,
            "range_constraints": serialize.serialize_range_constraints(program.range_constraints),
            "guards_code": getattr(program, "_guards_code", []),
            "schema_version": dict(zip(("major", "minor"), schema.SCHEMA_VERSION, strict=True)),
        }
        return _as_json(parts)
    except Exception as error:
        raise Error(f"PyTorch cannot serialise the exported program: {error}") from error
    finally:
        serialize.serialize_tensor_meta = serialize_type
        serialize._SYM_OPS.difference_update(unlisted)
        del vars(program.graph_module)["print_readable"]


@contextlib.contextmanager
def _without_block_masks(module: torch.fx.GraphModule) -> Iterator[None]:
    """Leaves `flex_attention` only the arguments that decide its result. The others cannot be serialised."""
    graphs = (part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule))
    calls = {node: node.args for graph in graphs for node in graph.nodes if str(node.target) == "flex_attention"}
    try:
        for node, (query, key, value, score_mod, block_mask, scale, _options, *buffers) in calls.items():
            node.args = (query, key, value, score_mod, block_mask[-1], scale, *buffers)
        yield
    finally:
        for node, args in calls.items():
            node.args = args


class _Json(dict[str, Any]):
    """A record that is already plain data."""


def _as_json(value: Any) -> Any:
    """Gives what PyTorch's `_dataclass_to_dict` does, without asking each value for its fields."""
    cls = type(value)
    if cls in (str, int, bool, _Json) or value is None:
        return value
    if hasattr(cls, "__dataclass_fields__"):
        if hasattr(cls, "create"):  # a union
            return {value.type: _as_json(value.value)}
        return {name: _as_json(getattr(value, name)) for name in cls.__dataclass_fields__}
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _serializable(result: Any) -> Any:
    if isinstance(result, torch.Tensor) and result.dtype == torch.uint64:
        return torch.empty(0)
    return 0 if isinstance(result, torch.SymInt) else result


def _spec_record(spec: Any) -> dict[str, Any]:
    """A pytree spec in PyTorch's file format, extended to unnamed types such as `torch.return_types.sort`."""
    if spec.is_leaf():
        return {"type": None, "context": None, "children_spec": []}
    children = spec.children() if hasattr(spec, "children") else spec.children_specs
    try:
        alone = pytree.TreeSpec(spec.type, spec.context, [pytree.tree_structure(0)] * len(children))
        node = json.loads(pytree.treespec_dumps(alone))[1]
    except NotImplementedError:
        node = {"type": f"{spec.type.__module__}.{spec.type.__qualname__}", "context": None}
    if isinstance(fields := getattr(spec.context, "_fields", None), tuple):  # they name a namedtuple's outputs
        node["fields"] = list(fields)
    return {**node, "children_spec": [_spec_record(child) for child in children]}
