"""Every use of PyTorch's private API, so that a new release can break only this module."""

from __future__ import annotations

import itertools
import json
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from lowbeam._native import Error
from lowbeam._structure import Structure


def serialized(program: ExportedProgram) -> Any:
    """The graph as a `.pt2` file holds it. `serialize` itself would also pickle the weights, and takes seconds."""
    from torch._export.serde import schema, serialize

    serializer: Any = serialize.GraphModuleSerializer(program.graph_signature, program.module_call_graph)
    serialize_outputs = serializer.serialize_outputs

    def without_unread_sizes(node: torch.fx.Node) -> Any:
        """PyTorch fails on a symbolic int among an operator's several results, so those that nothing reads become 0."""
        results = node.meta.get("val")
        if not isinstance(results, tuple | list):
            return serialize_outputs(node)
        read = {user.args[1] for user in node.users if user.users}
        node.meta["val"] = [0 if isinstance(r, torch.SymInt) and i not in read else r for i, r in enumerate(results)]
        try:
            return serialize_outputs(node)
        finally:
            node.meta["val"] = results

    serializer.serialize_outputs = without_unread_sizes  # the class is final
    serializer.serialize_treespec = lambda spec: json.dumps([1, _described(spec)])
    # Files cannot hold these functions of a size, for no better reason than that this set lacks them.
    unlisted = {math.ceil, math.floor, round, operator.abs, torch.sym_sum} - serialize._SYM_OPS
    serialize._SYM_OPS.update(unlisted)
    try:
        parts = {
            "graph_module": serializer.serialize(program.graph_module),
            "range_constraints": serialize.serialize_range_constraints(program.range_constraints),
            "guards_code": getattr(program, "_guards_code", []),
            "schema_version": dict(zip(("major", "minor"), schema.SCHEMA_VERSION, strict=True)),
        }
        return serialize._dataclass_to_dict(parts)
    except Exception as error:
        raise Error(f"PyTorch cannot serialise the exported program: {error}") from error
    finally:
        serialize._SYM_OPS.difference_update(unlisted)


def _described(spec: Any) -> dict[str, Any]:
    """A pytree spec as PyTorch writes it. It has no name for the likes of `torch.return_types.sort`; this does."""
    if spec.is_leaf():
        return {"type": None, "context": None, "children_spec": []}
    children = spec.children() if hasattr(spec, "children") else spec.children_specs
    try:
        alone = pytree.TreeSpec(spec.type, spec.context, [pytree.tree_structure(0)] * len(children))
        node = json.loads(pytree.treespec_dumps(alone))[1]
    except NotImplementedError:
        node = {"type": f"{spec.type.__module__}.{spec.type.__qualname__}", "context": None}
    return {**node, "children_spec": [_described(child) for child in children]}


def size_names(program: ExportedProgram) -> dict[str, str]:
    """The name of the `Dim` behind each symbol. Only a program that was exported in this process knows them."""
    examples = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    sizes: Iterator[Any] = (size for example in examples if isinstance(example, torch.Tensor) for size in example.shape)
    shapes = next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)
    given = getattr(shapes, "source_name_to_debug_name", {})
    names = {}
    for symbol, sources in getattr(shapes, "var_to_sources", {}).items():
        for source in sources:
            place = source.name() if callable(source.name) else source.name
            if (name := given.get(place, place)).isidentifier():
                names[str(symbol)] = name
    return names


def has_data(value: object) -> bool:
    """Whether it is a tensor with elements of its own: not a meta or fake one, nor a subclass that wraps others."""
    return (
        isinstance(value, torch.Tensor)
        and not value.is_meta
        and not torch._C._dispatch_keys(value).has(torch._C.DispatchKey.Python)
    )


def example_tensors(program: ExportedProgram) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(program.example_inputs) if isinstance(leaf, torch.Tensor)]


def pair_with_shapes(example: Any, dynamic_shapes: Any, visit: Callable[[Any, Any], Any]) -> None:
    """Calls `visit` with each leaf of the example and what `dynamic_shapes` says of it."""
    from torch.export.dynamic_shapes import _tree_map_with_path

    _tree_map_with_path(lambda _path, value, axes: visit(value, axes), example, dynamic_shapes, tree_name="inputs")


def set_signature(graph: torch.fx.Graph, parameters: dict[str, Structure], result: Structure) -> None:
    """Makes the graph take and return nested values, whose leaves are its placeholders and outputs."""
    from torch.fx.graph import _PyTreeCodeGen, _PyTreeInfo

    leaves = itertools.repeat(torch.empty(0))
    arguments = pytree.tree_structure((tuple(structure.build(leaves) for structure in parameters.values()), {}))
    graph.set_codegen(
        _PyTreeCodeGen(_PyTreeInfo(list(parameters), arguments, pytree.tree_structure(result.build(leaves))))
    )


def is_view(target: Any) -> bool:
    return any(result.alias_info for result in target._schema.returns)


def decompositions_of(targets: set[Any]) -> dict[Any, Callable[..., Any]]:
    """For each of the operators that PyTorch can express in others, the function that does."""
    from torch._decomp import decomposition_table

    tables = (torch.export.default_decompositions(), decomposition_table)
    return {target: table[target] for table in reversed(tables) for target in targets if target in table}


def axes_by_stride(example: torch.Tensor) -> list[int]:
    """From the outermost axis in memory to the innermost, at the sizes of the trace."""
    strides: list[Any] = list(example.stride())
    hints = [stride if isinstance(stride, int) else stride.node.hint for stride in strides]
    return sorted(range(example.dim()), key=lambda axis: -hints[axis])


def registered_class(name: str) -> type | None:
    """The class that some imported module has registered under this name. Nothing is imported to find it."""
    if name.startswith("torch.return_types."):
        return next((cls for cls in torch.return_types.all_return_types if name.endswith(f".{cls.__name__}")), None)
    return pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)


def take_apart(value: object) -> tuple[list[Any], Any]:
    """The children and the context of an instance of a registered class."""
    return pytree.SUPPORTED_NODES[type(value)].flatten_fn(value)


def put_together(cls: type, children: list[Any], context: Any) -> Any:
    return pytree.SUPPORTED_NODES[cls].unflatten_fn(children, context)
