"""From a language model of transformers to a decoder, as `src/generate/decoder.h` defines it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from lowbeam import _native
from lowbeam._generation import attention
from lowbeam._native import Error
from lowbeam._progress import step
from lowbeam._runtime.arrays import WeightSources
from lowbeam._tracing.failures import summary_of
from lowbeam._tracing.source import capture

_REHEARSAL_LENGTH = 19


def import_decoder(
    model: Any,
    precision: str,
    weights: WeightSources,
    context_length: int,
    defaults: dict[str, str],
    attachments: dict[str, str],
) -> _native.Model:
    """With a `precision`, a model of any other dtype is traced in float32."""
    if any(parameter.is_meta for parameter in model.parameters()):
        raise Error("the model has weights on the meta device; give the folder of its checkpoint instead")
    own = _sharing_weights(model, widens=precision not in ("", str(model.dtype).removeprefix("torch.")))
    length = min(_REHEARSAL_LENGTH, context_length)
    vocabulary = own.config.get_text_config().vocab_size
    tokens = torch.randint(vocabulary, (length,), generator=torch.Generator().manual_seed(0))
    with _refusing(type(model).__name__), attention.rehearsing(context_length) as rehearsal:
        with step("trying the model"):
            decoder = _rehearse(own, tokens)
        rehearsal.is_over = True
        sizes = {"tokens": {0: "tokens"}, "positions": {0: "tokens"}}
        captured = capture(decoder, (tokens, torch.arange(length)), None, sizes, (), has_example=True)
        return _native.as_decoder(captured.imported(weights)[1], context_length, defaults, attachments)


class Decoder(torch.nn.Module):
    """It holds the model's own submodules and weights, so that these keep their names."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self._modules, self._parameters, self._buffers = model._modules, model._parameters, model._buffers
        self._non_persistent_buffers_set = model._non_persistent_buffers_set
        self._forward = model.forward

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> Any:
        return self._forward(input_ids=tokens[None], position_ids=positions[None], use_cache=False)[0][0]


def _sharing_weights(model: Any, widens: bool) -> Any:
    """A copy on the CPU, whose settings can be changed without touching the user's model."""

    def shared(weight: torch.Tensor) -> torch.nn.Parameter:
        data = weight.detach().cpu()
        return torch.nn.Parameter(data.float() if widens and data.is_floating_point() else data, requires_grad=False)

    own = copy.deepcopy(model, {id(weight): shared(weight) for weight in model.parameters()}).cpu().eval()
    return own.float() if widens else own


def _rehearse(model: Any, tokens: torch.Tensor) -> Decoder:
    """Gives the model lowbeam's attention, and makes sure that it uses that, and that its logits stay the same."""
    with torch.no_grad(), _quiet_transformers():
        model.set_attn_implementation("eager")
        expected = model(input_ids=tokens[None], use_cache=False)[0][0]
        model.set_attn_implementation(attention.NAME)
        if model.config._attn_implementation != attention.NAME:
            raise Error("its attention does not go through transformers' AttentionInterface")
        # Each token then picks its experts' matrices by itself, which is plainly independent of the other tokens.
        with contextlib.suppress(ValueError):  # it has no experts
            model.set_experts_implementation("batched_mm")
        decoder = Decoder(model).eval()
        found = decoder(tokens, torch.arange(len(tokens)))
    # Rounding may send a token to another expert, so a few rows may differ.
    errors = (found.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1)
    if not errors.median() <= (1e-3 if model.dtype.itemsize > 2 else 0.2):
        raise Error(
            f"given positions and lowbeam's attention, its logits change by {errors.median():.2g} of their size"
        )
    return decoder


@contextlib.contextmanager
def _quiet_transformers() -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


@contextlib.contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the model's own code may raise anything at a mask that is no tensor
        reason = str(error) if isinstance(error, Error) else f"it fails with lowbeam's attention: {summary_of(error)}"
        raise Error(
            f"{name} cannot be a generator, as {reason}\nUse lowbeam.optimize(model).generate for it."
        ) from error
