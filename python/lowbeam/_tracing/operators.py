"""Resolves the names and objects by which users refer to operators."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import fx

from lowbeam import _torch_private
from lowbeam._native import Error


def operator_names(ops: Collection[Any]) -> list[str]:
    if not isinstance(ops, list | tuple | set | frozenset):
        raise Error(f"ops must be a list of operators, not {ops!r}")
    names = [str(_torch_private.overload_of_custom_op(op)).removeprefix("torch.ops.").replace("::", ".") for op in ops]
    return [name if name == "attention" or _has_namespace(name) else _in_aten(name) for name in names]


def _has_namespace(name: str) -> bool:
    namespace, _, rest = name.partition(".")
    return bool(rest) and hasattr(getattr(torch.ops, namespace), rest.partition(".")[0])


def _in_aten(name: str) -> str:
    if not _has_namespace(f"aten.{name}"):
        raise Error(f"PyTorch has no operator named {name!r}")
    return f"aten.{name}"


def is_named(target: Any, name: str) -> bool:
    if not hasattr(target, "overloadpacket"):
        return False
    return (
        "scaled_dot_product" in str(target)
        if name == "attention"
        else name in (str(target), str(target.overloadpacket))
    )


def all_nodes(module: fx.GraphModule) -> Iterator[fx.Node]:
    return (node for part in module.modules() if isinstance(part, fx.GraphModule) for node in part.graph.nodes)
