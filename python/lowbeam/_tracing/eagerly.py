"""Running a module, or its program, without changing their buffers."""

from __future__ import annotations

from typing import Any

import torch
from torch.export import ExportedProgram

from lowbeam import _torch_private
from lowbeam._progress import logger
from lowbeam._tracing.example import Example


def run_eagerly(
    module: torch.nn.Module, example: Example, leaves: list[Any], buffers: dict[str, torch.Tensor] | None = None
) -> list[Any]:
    """`buffers` take the place of the module's own, and are left as the call leaves those."""
    buffers = _copies_of_buffers(module) if buffers is None else buffers
    outcome = torch.func.functional_call(module, buffers, *example.with_leaves(leaves).as_call())
    return _torch_private.leaves_of(outcome)


def is_second_call_different(module: torch.nn.Module, example: Example) -> bool:
    """For other reasons than an engine keeps track of, which are random numbers and the contents of buffers.

    It leaves the module's Python state changed. A module that cannot be run, as on the meta device, gives False.
    """
    outcomes, buffers = [], _copies_of_buffers(module)
    try:
        for _ in range(2):
            fresh = _copies_of_buffers(module)
            buffers = {name: x if x.shape == buffers.get(name, x).shape else buffers[name] for name, x in fresh.items()}
            leaves = [leaf.clone() if torch.is_tensor(leaf) else leaf for leaf in example.leaves]
            with torch.random.fork_rng([]):
                outcomes.append(run_eagerly(module, example, leaves, buffers))
        return len(outcomes[0]) != len(outcomes[1]) or not all(map(are_close, *outcomes))
    except Exception as error:
        logger.debug("the model does not run twice:", exc_info=error)
        return len(outcomes) == 1


def _copies_of_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: buffer.clone() for name, buffer in module.named_buffers()}


def weights_to_run(program: ExportedProgram) -> list[Any]:
    """What the program's graph takes before the leaves of a call."""
    weights = {**program.state_dict, **program.constants}
    own = [weights[spec.target] for spec in program.graph_signature.input_specs if spec.target is not None]
    return [x.clone() if torch.is_tensor(x) and not isinstance(x, torch.nn.Parameter) else x for x in own]


def are_close(actual: Any, expected: Any) -> bool:
    if not (torch.is_tensor(actual) and torch.is_tensor(expected)):
        return type(actual) is type(expected) and bool(actual == expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if not expected.is_floating_point() or expected.numel() == 0:
        return torch.equal(actual, expected)
    share = max(1e-4, 8 * torch.finfo(expected.dtype).eps)
    typical = float(expected.nan_to_num(0, 0, 0).abs().median())
    return torch.allclose(actual, expected, share, share * typical, equal_nan=True)
