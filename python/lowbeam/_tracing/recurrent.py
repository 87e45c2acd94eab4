"""Keeps the lengths of recurrent layers' sequences dynamic. PyTorch would unroll the layers to infer their shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils.weak import WeakTensorKeyDictionary

from lowbeam import _torch_private

_LAYERS = [torch.ops.aten.lstm, torch.ops.aten.gru, torch.ops.aten.rnn_tanh, torch.ops.aten.rnn_relu]

_sequence_counts = WeakTensorKeyDictionary()
"""The first element of each `batch_sizes` that tracing has made. As a size it is known without the data."""


@contextlib.contextmanager
def any_number_of_steps() -> Iterator[None]:
    with (
        _torch_private.shape_rule([layer.input for layer in _LAYERS], _results),
        _torch_private.shape_rule([layer.data for layer in _LAYERS], _packed_results),
    ):
        yield


def substitutes() -> list[tuple[Any, str, Callable[..., Any]]]:
    """For packed sequences, whose code in PyTorch reads the lengths while it is traced."""
    functions = _torch_private.native_functions()
    return [
        (functions, "_pack_padded_sequence", _pack),
        (functions, "_pad_packed_sequence", _pad),
        (nn.RNNBase, "check_forward_args", _check_unless_packed),
        *((layer, "forward", _forward) for layer in (nn.LSTM, nn.GRU, nn.RNN)),
    ]


def _results(x: Tensor, hidden: Any, *settings: Any) -> tuple[Tensor, ...]:
    *_, is_bidirectional, is_batch_first = settings
    states = hidden if isinstance(hidden, list | tuple) else [hidden]
    _, batch, width = states[0].shape
    steps = x.new_empty(x.size(1 if is_batch_first else 0), batch, width * (2 if is_bidirectional else 1))
    return steps.transpose(0, 1) if is_batch_first else steps, *(state.new_empty(state.shape) for state in states)


def _packed_results(rows: Tensor, _batch_sizes: Tensor, hidden: Any, *settings: Any) -> tuple[Tensor, ...]:
    steps, *states = _results(rows, hidden, settings[-1], False)
    return rows.new_empty(rows.size(0), steps.size(2)), *states


def _sequence_count(batch_sizes: Tensor) -> Any:
    return _sequence_counts[batch_sizes] if batch_sizes in _sequence_counts else batch_sizes[0].item()


def _pack(_original: Any, padded: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    padded = padded.transpose(0, 1) if batch_first else padded
    are_sound = (lengths > 0).all() & (lengths == lengths.sort(descending=True).values).all()
    torch.ops.aten._assert_async(
        are_sound, "the lengths of packed sequences must be positive, and sorted longest first"
    )
    longest = lengths[0].item()
    _torch_private.assume(longest >= 1, longest <= padded.size(0))
    is_live = torch.arange(longest)[:, None] < lengths
    batch_sizes = is_live.sum(1)
    _sequence_counts[batch_sizes] = padded.size(1)
    steps, sequences = is_live.nonzero(as_tuple=True)
    return padded[steps, sequences], batch_sizes


def _pad(
    _original: Any, rows: Tensor, batch_sizes: Tensor, batch_first: bool, fill: float, length: Any
) -> tuple[Tensor, Tensor]:
    counts = nn.functional.pad(batch_sizes, (0, length - batch_sizes.size(0)))[:, None]
    sequences = torch.arange(_sequence_count(batch_sizes))
    is_live = sequences < counts
    places = torch.where(is_live, counts.cumsum(0) - counts + sequences, rows.size(0))
    padded = torch.cat([rows, rows.new_full((1, *rows.shape[1:]), fill)])[places]
    return padded.transpose(0, 1) if batch_first else padded, is_live.sum(0)


def _check_unless_packed(original: Any, layer: nn.RNNBase, x: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
    if batch_sizes is None:
        original(layer, x, hidden, None)


def _forward(original: Any, layer: nn.RNNBase, input: Any, hx: Any = None) -> Any:
    if isinstance(input, PackedSequence) and hx is None:
        leading = layer.num_layers * (2 if layer.bidirectional else 1), _sequence_count(input.batch_sizes)
        hx = input.data.new_zeros(*leading, layer.proj_size or layer.hidden_size)
        if isinstance(layer, nn.LSTM):
            hx = hx, input.data.new_zeros(*leading, layer.hidden_size)
    return original(layer, input, hx)
