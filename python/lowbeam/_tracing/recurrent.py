"""Keeps the sequence length of recurrent layers dynamic. PyTorch would unroll them to infer their shapes."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from lowbeam import _torch_private

aten = torch.ops.aten


def any_number_of_steps() -> contextlib.AbstractContextManager[None]:
    layers = [aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input]
    return _torch_private.shape_rule(layers, _results)


def _results(x: torch.Tensor, hidden: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    *_, is_bidirectional, is_batch_first = settings
    states = hidden if isinstance(hidden, list | tuple) else [hidden]
    _, batch, width = states[0].shape
    steps = x.new_empty(x.size(1 if is_batch_first else 0), batch, width * (2 if is_bidirectional else 1))
    return steps.transpose(0, 1) if is_batch_first else steps, *(state.new_empty(state.shape) for state in states)
