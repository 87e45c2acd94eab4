"""The keywords of `generate`. Most are rows of the table in `src/generate/generation_options.cpp`."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lowbeam import _native
from lowbeam._generation.prompts import plain
from lowbeam._native import Error

HELP = dict(_native.generation_options()) | {
    "stop_strings": "Stop after the token that completes this string, or one of these",
    "chat_template_kwargs": "Further variables for the chat template, such as tools",
}
WITHOUT_EFFECT = frozenset({"pad_token_id", "use_cache", "cache_implementation", "early_stopping", "length_penalty"})
"""Options of transformers that change nothing in the one sequence that a prompt gets here."""
NEUTRAL = {"num_beams": 1, "num_return_sequences": 1, "no_repeat_ngram_size": 0, "typical_p": 1}
NEUTRAL |= {"num_beam_groups": 1, "encoder_repetition_penalty": 1, "guidance_scale": 1}
"""Options of transformers that lowbeam lacks, and the values at which they do nothing."""
FOR_SAMPLING = ("temperature", "top_k", "top_p", "min_p")


@dataclass(frozen=True)
class Settings:
    native: dict[str, str]
    stop_strings: list[str]
    template_variables: Any
    has_logprobs: bool

    @staticmethod
    def parse(keywords: Mapping[str, Any], defaults: Mapping[str, Any]) -> Settings:
        given = {name: plain(value) for name, value in keywords.items() if name not in WITHOUT_EFFECT}
        for name in given.keys() & NEUTRAL.keys():
            if given[name] not in (None, NEUTRAL[name]):
                raise Error(f"{name} must be {NEUTRAL[name]}; for more, use lowbeam.optimize(model).generate")
            given[name] = None
        variables = given.pop("chat_template_kwargs", None)
        stop_strings = _as_strings(given.pop("stop_strings", defaults.get("stop_strings")))
        given["stop_strings"] = None  # they are not for the native part, not even the model's
        samples = "do_sample" in given or defaults.get("do_sample") or given.get("temperature") == 0
        if not samples and (idle := next((name for name in FOR_SAMPLING if given.get(name)), None)):
            warnings.warn(f"{idle} has no effect without do_sample=True", stacklevel=4)
        if isinstance(given.get("logprobs"), bool):
            given["logprobs"] = 0 if given["logprobs"] else None
        native = {name: _as_json(name, value) for name, value in given.items()}
        return Settings(native, stop_strings, variables, given.get("logprobs") is not None)


def _as_strings(value: Any) -> list[str]:
    strings = [] if value is None else list(value) if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(string, str) and string for string in strings):
        raise Error(f"stop_strings must be a string or a list of strings, none of them empty, not {value!r}")
    return strings


def _as_json(name: str, value: Any) -> str:
    try:
        return json.dumps(value, default=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError):
        raise Error(f"{name} cannot be a {type(value).__name__}") from None
