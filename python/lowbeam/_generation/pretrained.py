"""What a generator takes from transformers besides the graph: the files, the tokenizer and the defaults."""

from __future__ import annotations

import json
import os
import warnings
from typing import Any

import tokenizers
import transformers

from lowbeam import _hub
from lowbeam._generation.settings import HELP, NEUTRAL, WITHOUT_EFFECT
from lowbeam._native import Error

_ENDLESS = 2**24
_LEGACY_MAX_LENGTH = 20
"""Older releases of transformers wrote this default of theirs into every model's files."""
# These say how transformers goes about its work, or what else it returns. None changes a token.
_ABOUT_METHOD = (
    *("_", "transformers_", "output_", "return_", "cache_", "max_cache_", "compile_", "disable_", "prefill_"),
    *("assistant_", "num_assistant_", "continuous_", "decoder_start_", "renormalize_", "max_matching_"),
)


def load(model: Any, tokenizer: Any, trust_remote_code: bool) -> tuple[Any, Any]:
    if isinstance(model, str | os.PathLike):
        config = _from_pretrained(transformers.AutoConfig, model, trust_remote_code)
        _require_decoder(config)
        if tokenizer is None and _has_tokenizer(model):
            tokenizer = model
        model = _whole_model(model, trust_remote_code)
    model = getattr(model, "lowbeam_original", model)
    if not isinstance(model, transformers.PreTrainedModel) or not model.can_generate():
        raise Error(
            f"the model must be a causal language model of transformers, a name or a folder, not {type(model).__name__}"
            + ("; call its merge_and_unload() first" if hasattr(model, "merge_and_unload") else "")
        )
    _require_decoder(model.config)
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = _from_pretrained(transformers.AutoTokenizer, tokenizer, trust_remote_code)
    return model, tokenizer


def _whole_model(place: str | os.PathLike[str], trust_remote_code: bool) -> Any:
    """transformers gives random values to the weights that a checkpoint lacks."""
    kind = transformers.AutoModelForCausalLM
    model, report = _from_pretrained(kind, place, trust_remote_code, dtype="auto", output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise Error(
            f"{os.fspath(place)!r} lacks {len(missing)} of a {type(model).__name__}'s weights, such as {missing[0]!r}"
        )
    return model


def _has_tokenizer(place: str | os.PathLike[str]) -> bool:
    """For a folder without one, transformers makes up a tokenizer that knows no words."""
    return not os.path.isdir(place) or any(name.startswith(("tokenizer", "vocab")) for name in os.listdir(place))


def _from_pretrained(kind: Any, place: str | os.PathLike[str], trust_remote_code: bool, **keywords: Any) -> Any:
    with _hub.loading(place, trust_remote_code):
        return kind.from_pretrained(os.fspath(place), trust_remote_code=bool(trust_remote_code), **keywords)


def _require_decoder(config: Any) -> None:
    if getattr(config, "is_encoder_decoder", False):
        raise Error(f"{config.model_type} is an encoder-decoder model; use lowbeam.optimize(model).generate")


def context_length(model: Any) -> int:
    length = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return min(length, _ENDLESS) if isinstance(length, int) and length > 0 else _ENDLESS


def generation_defaults(model: Any) -> dict[str, str]:
    """Each as JSON. Those that lowbeam lacks are kept too, so that a request is refused unless it switches them off."""
    known = transformers.GenerationConfig().to_dict()
    defaults = {"top_k": 50}  # transformers' own
    for name, value in model.generation_config.to_dict().items():
        if name not in known or name in WITHOUT_EFFECT or name.startswith(_ABOUT_METHOD) or value is None:
            continue
        if name in HELP or (value and value != NEUTRAL.get(name)):
            defaults[name] = value
    if defaults.get("max_length") == _LEGACY_MAX_LENGTH:
        del defaults["max_length"]
    if lacking := sorted(defaults.keys() - HELP.keys()):
        warnings.warn(f"lowbeam lacks the model's {', '.join(lacking)}; a request must switch that off", stacklevel=3)
    return {name: json.dumps(value, default=repr) for name, value in defaults.items()}


def tokenizer_files(tokenizer: Any) -> tuple[str, ...]:
    """The arguments of lowbeam's `Tokenizer`, or none."""
    if tokenizer is None:
        return ()
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not isinstance(backend, tokenizers.Tokenizer):
        raise Error(f"the tokenizer must be backed by the library tokenizers, unlike {type(tokenizer).__name__}")
    templates = getattr(tokenizer, "chat_template", None) or {}
    named = {
        name: token for name, token in getattr(tokenizer, "special_tokens_map", {}).items() if isinstance(token, str)
    }
    settings = {
        "chat_templates": {"default": templates} if isinstance(templates, str) else templates,
        "special_tokens": named,
    }
    return backend.to_str(), json.dumps(settings)
