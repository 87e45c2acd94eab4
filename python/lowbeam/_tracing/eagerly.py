"""Runs a module or its program eagerly, without changing their buffers."""

from __future__ import annotations

from typing import Any

import torch
from torch.export import ExportedProgram

from lowbeam import _torch_private
from lowbeam._progress import logger
from lowbeam._tracing.example import Example
from lowbeam._tracing.recorder import Recorder


def run_eagerly(
    module: torch.nn.Module, example: Example, leaves: list[Any], buffers: dict[str, torch.Tensor] | None = None
) -> list[Any]:
    """`buffers` replace the module's own for this call, and receive the call's writes."""
    buffers = _copies_of_buffers(module) if buffers is None else buffers
    outcome = torch.func.functional_call(module, buffers, *example.with_leaves(leaves).as_call())
    return _torch_private.leaves_of(outcome)


def depends_on_earlier_calls(module: torch.nn.Module, example: Example, recorder: Recorder) -> bool:
    """Whether a call depends on earlier ones, apart from random numbers and buffer contents, which engines handle.

    It does if the module counts its calls, or if its result for the example changes after a call with other values.
    Returns False for a module that cannot be run, for example on the meta device.
    """

    def call(leaves: list[Any], buffers: dict[str, torch.Tensor]) -> list[Any]:
        with torch.random.fork_rng([]):
            return run_eagerly(module, example, [x.clone() if torch.is_tensor(x) else x for x in leaves], buffers)

    try:
        with recorder.undoing():
            first = call(example.leaves, _copies_of_buffers(module))
    except Exception as error:
        logger.debug("the model does not run eagerly:", exc_info=error)
        return False
    with recorder.undoing():
        used_buffers = _copies_of_buffers(module)
        try:
            call(list(map(_perturbed, example.leaves)), used_buffers)
            fresh, between = _copies_of_buffers(module), recorder.snapshot()
            later = call(
                example.leaves,
                {n: x if x.shape == used_buffers.get(n, x).shape else used_buffers[n] for n, x in fresh.items()},
            )
        except Exception as error:
            logger.debug("the model does not run twice:", exc_info=error)
            return True
        return recorder.counts_calls(between) or len(later) != len(first) or not all(map(are_close, later, first))


def _perturbed(leaf: Any) -> Any:
    """Gives a float tensor other values of a similar range. Ids, masks and lengths stay, so the call remains valid."""
    return leaf.flip(-1) * 0.75 if torch.is_tensor(leaf) and leaf.is_floating_point() and leaf.dim() else leaf


def _copies_of_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: buffer.clone() for name, buffer in module.named_buffers()}


def weights_to_run(program: ExportedProgram) -> list[Any]:
    """The weights that the program's graph takes before the call's leaves. All but parameters are copies."""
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
    tolerance = max(1e-4, 8 * torch.finfo(expected.dtype).eps)
    typical = float(expected.nan_to_num(0, 0, 0).abs().median())
    return torch.allclose(actual, expected, tolerance, tolerance * typical, equal_nan=True)
