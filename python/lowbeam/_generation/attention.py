"""The attention and the masks that a decoder is given while it is traced, through transformers' own interfaces.

The model first runs eagerly, as a rehearsal. That finds out which keys each of its masks shows, and compares each
attention with the model's own. The trace then relies on what was found.
"""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from lowbeam._native import Error

NAME = "lowbeam"
# The mask decides what a token sees. These are for kernels that take no mask, or merely pass through the layers.
_IGNORED = {"sliding_window", "is_causal", "position_ids", "cache_position", "use_cache", "return_dict"}


@dataclass(frozen=True)
class Visibility:
    """Stands for a mask. The fields are as in `ir::CausalAttention`."""

    window: int = 0
    chunk: int = 0

    def __call__(self, queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        sees = keys <= queries
        if self.window:
            sees = sees & (keys > queries - self.window)
        return sees & (keys // self.chunk == queries // self.chunk) if self.chunk else sees

    def __getitem__(self, index: Any) -> Visibility:
        """A model may pick the rows of its mask that it wants logits for, which here are all of them."""
        if any(part not in (slice(None), slice(0, None)) for part in (index if type(index) is tuple else [index])):
            raise Error("it takes a part of its attention mask")
        return self


@dataclass
class Rehearsal:
    context_length: int
    masks: dict[tuple[int | None, frozenset[str]], Visibility | None]
    """By the length of their window or chunk, and the keywords that asked for them. None is for any other kind."""
    is_over: bool = False


_rehearsal: contextvars.ContextVar[Rehearsal] = contextvars.ContextVar("the rehearsal of the decoder being compiled")


@contextlib.contextmanager
def rehearsing(context_length: int) -> Iterator[Rehearsal]:
    token = _rehearsal.set(Rehearsal(context_length, {}))
    try:
        yield _rehearsal.get()
    finally:
        _rehearsal.reset(token)


@torch.library.custom_op("lowbeam::causal_attention", mutates_args=())
def causal_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    sinks: torch.Tensor | None,
    scale: float,
    soft_cap: float,
    window: int,
    chunk: int,
) -> torch.Tensor:
    """`ir::CausalAttention`"""
    keys, values = (x.float().repeat_interleave(query.size(1) // key.size(1), 1) for x in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query.float(), keys) * scale
    if soft_cap:
        scores = (scores / soft_cap).tanh() * soft_cap
    positions = torch.arange(len(query))
    scores = scores.masked_fill(~Visibility(window, chunk)(positions[:, None], positions), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.float()[:, None, None].expand(-1, len(query), 1)], -1)
    return torch.einsum("hqk,khe->qhe", scores.softmax(-1)[..., : len(key)], values).to(query.dtype).contiguous()


@causal_attention.register_fake
def _(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any) -> torch.Tensor:
    return query.new_empty(*query.shape[:2], value.size(2))


def _mask(*, mask_function: Callable[..., Any], local_size: int | None = None, **others: Any) -> Visibility | None:
    rehearsal, key = _rehearsal.get(), (local_size, frozenset(others))
    if not rehearsal.is_over:
        found = _visibility_of(mask_function, local_size or 0, rehearsal.context_length)
        if rehearsal.masks.setdefault(key, found) != found:
            rehearsal.masks[key] = None
    return rehearsal.masks.get(key)


def _visibility_of(shows: Callable[..., Any], length: int, context_length: int) -> Visibility | None:
    """Tries the mask near the start and the end, at powers of two, and where windows and chunks begin."""
    marks = {*range(64), *(2**power for power in range(25)), *(length * count for count in range(4)), context_length}
    near = {mark + offset for mark in marks for offset in (-1, 0, 1)}
    keys = torch.tensor(sorted(position for position in near if 0 <= position < context_length))
    queries, zero = keys[:, None], torch.tensor(0)
    with contextlib.suppress(IndexError):  # it looks something up for each token
        shown = shows(zero, zero, queries, keys).expand(len(keys), len(keys))
        kinds = Visibility(), Visibility(window=length), Visibility(chunk=length)
        return next((kind for kind in kinds if torch.equal(shown, kind(queries, keys))), None)
    return None


def _attention(module: torch.nn.Module, query: Any, key: Any, value: Any, attention_mask: Any, **keywords: Any) -> Any:
    if not isinstance(attention_mask, Visibility):
        raise Error(f"the mask of its {type(module).__name__} is not plainly causal, with or without a window")
    if query.size(0) != 1 or key.size(2) != query.size(2):
        raise Error(f"its {type(module).__name__} attends to something other than the sequence itself")
    others = {name: item for name, item in keywords.items() if name not in _IGNORED}
    scale, soft_cap, sinks = (others.pop(name, None) for name in ("scaling", "softcap", "s_aux"))
    if unknown := [name for name, item in others.items() if torch.is_tensor(item) or item]:
        raise Error(f"its {type(module).__name__} gives attention the argument {unknown[0]!r}, which lowbeam lacks")
    scale = query.size(-1) ** -0.5 if scale is None else scale

    def attend(*operands: torch.Tensor) -> torch.Tensor:
        by_token = (operand[0].transpose(0, 1) for operand in operands)
        result: torch.Tensor = causal_attention(
            *by_token, sinks, float(scale), float(soft_cap or 0), attention_mask.window, attention_mask.chunk
        )
        return result[None]

    if not _rehearsal.get().is_over:
        _compare_with_own(module, attend, (query, key, value), attention_mask, keywords)
    return attend(query, key, value), None


def _compare_with_own(
    module: torch.nn.Module, attend: Callable[..., torch.Tensor], like: Any, mask: Visibility, keywords: dict[str, Any]
) -> None:
    """A model's own attention may do more than its arguments say. Large random scores bring that out, as for a cap."""
    own = getattr(sys.modules.get(type(module).__module__), "eager_attention_forward", None)
    if own is None:
        return
    random = torch.Generator().manual_seed(0)
    operands = [3 * torch.randn(x.shape, generator=random) for x in like]
    positions = torch.arange(operands[0].size(2))
    bias = torch.where(mask(positions[:, None], positions), 0, -torch.inf)[None, None]
    expected, found = own(module, *operands, bias, **keywords)[0], attend(*operands)
    if expected.shape != found.shape or not torch.allclose(expected.float(), found, rtol=0, atol=2e-3):
        raise Error(f"its {type(module).__name__} computes something other than softmax attention")


transformers.AttentionInterface.register(NAME, _attention)
transformers.AttentionMaskInterface.register(NAME, _mask)
