"""Models that are given by their name on the Hugging Face Hub, or by their folder."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import transformers

from lowbeam._native import Error

Place = str | os.PathLike[str]


@contextlib.contextmanager
def loading(place: Place, trust_remote_code: bool) -> Iterator[None]:
    if os.fspath(place).startswith((".", "/", "~")) and not os.path.isdir(place):
        raise Error(f"there is no folder {os.fspath(place)!r}")
    try:
        yield
    except Exception as error:  # the hub's client, the parsers and the model's own code each raise their own
        if not trust_remote_code and "trust_remote_code" in str(error):
            raise Error(
                f"{os.fspath(place)!r} comes with Python code of its own; if you trust it, "
                "give trust_remote_code=True, or --trust-remote-code"
            ) from error
        raise Error(f"cannot load {os.fspath(place)!r}: {' '.join(str(error).split()):.400}") from error


def is_embedder(place: Place) -> bool:
    """Whether sentence-transformers saved it. Its architecture does not tell, as many embedders are decoders."""
    with loading(place, trust_remote_code=False):
        return _file(place, "modules.json") is not None


def kind_of_sentence_transformer(place: Place) -> str:
    """The class that saved it, such as "SentenceTransformer" or "CrossEncoder"."""
    with loading(place, trust_remote_code=False):
        path = _file(place, "config_sentence_transformers.json")
        settings = json.loads(Path(path).read_bytes()) if path else {}
        return str(settings.get("model_type", "SentenceTransformer"))


def _file(place: Place, name: str) -> str | None:
    found: str | None = transformers.utils.cached_file(
        os.fspath(place), name, _raise_exceptions_for_missing_entries=False
    )
    return found
