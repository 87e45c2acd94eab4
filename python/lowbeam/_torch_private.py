"""Every use of PyTorch's private API, so that a new release can break only this module."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from lowbeam._native import Error


def program_json(program: ExportedProgram) -> bytes:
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
    try:
        parts = {
            "graph_module": serializer.serialize(program.graph_module),
            "range_constraints": serialize.serialize_range_constraints(program.range_constraints),
            "guards_code": getattr(program, "_guards_code", []),
            "schema_version": dict(zip(("major", "minor"), schema.SCHEMA_VERSION, strict=True)),
        }
        return json.dumps(serialize._dataclass_to_dict(parts), cls=serialize.EnumEncoder).encode()
    except Exception as error:
        raise Error(f"PyTorch cannot serialise the exported program: {error}") from error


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


def registered_class(name: str) -> type | None:
    """The class that some imported module has registered under this name. Nothing is imported to find it."""
    return pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)


def take_apart(value: object) -> tuple[list[Any], Any]:
    """The children and the context of an instance of a registered class."""
    return pytree.SUPPORTED_NODES[type(value)].flatten_fn(value)


def put_together(cls: type, children: list[Any], context: Any) -> Any:
    return pytree.SUPPORTED_NODES[cls].unflatten_fn(children, context)
