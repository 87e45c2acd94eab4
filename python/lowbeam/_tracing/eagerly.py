"""Running a module, or its program, without changing either."""

from __future__ import annotations

from typing import Any

import torch
from torch.export import ExportedProgram

from lowbeam import _torch_private
from lowbeam._tracing.example import Example


def run_eagerly(module: torch.nn.Module, example: Example, leaves: list[Any]) -> list[Any]:
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    outcome = torch.func.functional_call(module, buffers, *example.with_leaves(leaves).as_call())
    return _torch_private.leaves_of(outcome)


def weights_to_run(program: ExportedProgram) -> list[Any]:
    """What the program's graph takes before the leaves of a call."""
    weights = {**program.state_dict, **program.constants}
    own = [weights[spec.target] for spec in program.graph_signature.input_specs if spec.target is not None]
    return [x.clone() if torch.is_tensor(x) and not isinstance(x, torch.nn.Parameter) else x for x in own]
