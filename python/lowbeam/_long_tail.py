"""The operators that lowbeam lacks, rewritten by PyTorch's own decompositions into ones that it has."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch.export import ExportedProgram

from lowbeam import _native, _torch_private

# A decomposition may use further operators that lowbeam lacks.
_MAX_ROUNDS = 4


def without_unknown_operators(program: ExportedProgram) -> ExportedProgram | None:
    """The program with just those operators decomposed; None if PyTorch cannot decompose any of them."""
    known = {".".join(target.split(".")[:2]) for target in _native.operator_schemas()}
    tried: set[Any] = set()
    for _ in range(_MAX_ROUNDS):
        unknown = {op for op in _operators_of(program) if not _is_known(op, known)} - tried
        table = _torch_private.decompositions_of(unknown)
        if not table:
            break
        tried |= table.keys()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                program = program.run_decompositions(table)
        except Exception:  # the importer's own report says more than PyTorch's would
            return None
    return program if tried else None


def _operators_of(program: ExportedProgram) -> set[Any]:
    graphs = (part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule))
    return {node.target for graph in graphs for node in graph.nodes if hasattr(node.target, "overloadpacket")}


def _is_known(operator: Any, known: set[str]) -> bool:
    name = str(operator.overloadpacket)
    return not known.isdisjoint({name, name.removesuffix("_"), name.removesuffix("_copy")})
