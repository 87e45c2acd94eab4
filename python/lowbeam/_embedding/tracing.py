"""From a `SentenceTransformer` to a graph from padded tokens to embeddings, and the description of its inputs."""

from __future__ import annotations

import copy
import os
from typing import Any

import numpy as np
import sentence_transformers
import tokenizers
import torch

from lowbeam import _hub, _native
from lowbeam._embedding.inputs import Inputs, Settings
from lowbeam._native import Error
from lowbeam._progress import step
from lowbeam._runtime.arrays import WeightSources
from lowbeam._tracing.source import capture

_ENDLESS = 2**24
_SAMPLES = ["  Hello,\tWORLD!\n", "Größe, 你好 and 🌍 in a sentence that is a good deal longer than the others.", "a"]
_SAMPLE_PROMPT = "Represent this: "
_TOKENS = ("input_ids", "attention_mask", "token_type_ids")


def load(model: Any, trust_remote_code: bool) -> Any:
    """A model that can be changed without touching the user's."""
    if isinstance(model, str | os.PathLike):
        if (kind := _hub.kind_of_sentence_transformer(model)) != "SentenceTransformer":
            raise Error(f"{os.fspath(model)!r} is a {kind}, and gives no embedding of a sentence; use lowbeam.compile")
        with _hub.loading(model, trust_remote_code):
            return sentence_transformers.SentenceTransformer(
                os.fspath(model), device="cpu", trust_remote_code=bool(trust_remote_code)
            ).eval()
    model = getattr(model, "lowbeam_original", model)
    if not isinstance(model, sentence_transformers.SentenceTransformer):
        raise Error(f"the model must be a SentenceTransformer, a name or a folder, not {type(model).__name__}")
    if getattr(model, "backend", "torch") != "torch":
        raise Error(f"the model was loaded with backend={model.backend!r}; load it with the default, 'torch'")
    shared = {id(weight): torch.nn.Parameter(weight.detach().cpu(), False) for weight in model.parameters()}
    return copy.deepcopy(model, shared).cpu().eval()


def import_encoder(model: Any, weights: WeightSources) -> tuple[_native.Model, Inputs]:
    inputs = _inputs_of(model)
    encoder = Encoder(model)
    with step("trying the model"), torch.no_grad():
        _require_same_tokens(model, inputs)
        _require_same_embeddings(model, encoder, inputs)
    example = _batch(inputs, _SAMPLES, "")
    sizes = {name: {0: "batch", 1: "length"} for name in example}
    imported = capture(encoder, (), example, sizes, (), has_example=True).imported(weights)[1]
    if obstacle := imported.batch_obstacle():
        raise _refusal(obstacle)
    return imported, inputs


class Encoder(torch.nn.Module):
    """It holds the model's own stages, so that the weights keep their names."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._modules = model._modules
        self.eval()

    def forward(self, pooling_mask: torch.Tensor | None = None, **features: Any) -> Any:
        """Pooling would look at the mask's values to leave out the prompt, so it gets a mask that already does."""
        for stage in self.children():
            if _skips_prompt(stage):
                features["attention_mask"] = pooling_mask
            features = stage(features)
        return features["sentence_embedding"]


def _skips_prompt(stage: torch.nn.Module) -> bool:
    return not getattr(stage, "include_prompt", True)


def _inputs_of(model: Any) -> Inputs:
    tokenizer: Any = getattr(model[0], "tokenizer", None)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if not isinstance(backend, tokenizers.Tokenizer) or not hasattr(model[0], "auto_model"):
        raise _refusal(f"it starts with a {type(model[0]).__name__}, not with a Transformer that has a fast tokenizer")
    features = model.preprocess(_SAMPLES)
    settings = Settings(
        [name for name in _TOKENS if name in features] + ["pooling_mask"] * any(map(_skips_prompt, model)),
        min(model.max_seq_length or _ENDLESS, _ENDLESS),
        tokenizer.truncation_side,
        tokenizer.pad_token_id or 0,
        list(tokenizer.all_special_ids),
        {name: prompt or "" for name, prompt in model.prompts.items()},
        model.default_prompt_name,
        model.truncate_dim,
    )
    return Inputs(backend.to_str().encode(), settings.as_json())


def _batch(inputs: Inputs, texts: list[str], prompt: str) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(x) for name, x in inputs.padded(inputs.tokenize(texts, None, prompt)).items()}


def _require_same_tokens(model: Any, inputs: Inputs) -> None:
    too_long = " ".join(map(str, range(min(inputs.settings.max_length, 2**16))))
    for text in [*_SAMPLES, too_long]:
        for prompt, task in (("", {}), (_SAMPLE_PROMPT, {"task": "query"}), ("", {"task": "document"})):
            ours = _batch(inputs, [text], prompt)
            for name, theirs in model.preprocess([text], prompt=prompt, **task).items():
                if torch.is_tensor(theirs) and not np.array_equal(ours.get(name, ()), theirs):
                    raise _refusal(f"its {name} for {text!r:.40} are not what its tokenizer alone gives")


def _require_same_embeddings(model: Any, encoder: Encoder, inputs: Inputs) -> None:
    for prompt, encode in (("", model.encode_document), (_SAMPLE_PROMPT, model.encode_query)):
        expected = encode(_SAMPLES, prompt=prompt, batch_size=1, convert_to_tensor=True, show_progress_bar=False)
        found = encoder(**_batch(inputs, _SAMPLES, prompt))
        error = (found[:, : expected.size(1)].float() - expected.float()).norm() / expected.float().norm()
        if not error <= (1e-4 if next(model.parameters()).dtype.itemsize > 2 else 0.05):
            batch = "in a padded batch" + " with the prompt masked" * (
                bool(prompt) and "pooling_mask" in inputs.settings.inputs
            )
            raise _refusal(f"{batch}, its embeddings change by {error:.2g} of their size")


def _refusal(reason: str) -> Error:
    return Error(f"this model cannot be an embedder, as {reason}\nUse lowbeam.optimize(model).encode for it.")
