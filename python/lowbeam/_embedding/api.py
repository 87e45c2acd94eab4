"""The public functions that make an `Embedder`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from lowbeam import _native
from lowbeam._embedding.embedder import Embedder
from lowbeam._engine import Engine
from lowbeam._extras import needing
from lowbeam._native import Error
from lowbeam._options import ENGINES, Options, options_help
from lowbeam._progress import debugging, step
from lowbeam._runtime.devices import make_engine
from lowbeam._text.passages import texts_in

if TYPE_CHECKING:
    from lowbeam._embedding.inputs import Inputs

ATTACHMENT, _TOKENIZER = "embedder", "tokenizer"


def compile_embedder(model: Any, *, trust_remote_code: bool = False, **options: Any) -> Embedder:
    """Compiles a model of sentence-transformers, with its pooling, normalization, prompts and length limit.

    Here `calibration` is a list of texts.

    Raises:
        Error: If the model would not give its own answers this way. The message says why.

    Args:
        model: A `SentenceTransformer`, its name on the Hugging Face Hub, or its folder.
        trust_remote_code: Whether to run the Python code that comes with the model's files."""
    if isinstance(model, str | os.PathLike) and os.path.isfile(model):
        raise Error(f"{os.fsdecode(model)!r} is a file; give a model's name or folder, or open it with load_embedder")
    chosen = Options.parse_for_text(options, "an embedder", "trust_remote_code")
    chosen.target_among(ENGINES)
    with needing("compiling an embedder needs torch and sentence-transformers; pip install them"):
        from lowbeam._embedding import tracing

    with debugging(chosen.debug):
        with step("loading the model"):
            module = tracing.load(model, trust_remote_code)
        imported, inputs = tracing.import_encoder(module, chosen.weight_sources())
        for name, content in zip((_TOKENIZER, ATTACHMENT), inputs.files, strict=True):
            imported.attach(name, content)
        return _embedder(imported, inputs, chosen, options.get("calibration"))


def load_embedder(path: str | os.PathLike[str], **options: Any) -> Embedder:
    """Opens what `Embedder.save` wrote. It needs no torch. It takes `compile_embedder`'s `options`."""
    chosen = Options.parse_for_text(options, "an embedder")
    with needing("an embedder has a tokenizer, which needs an extra: pip install 'lowbeam[text]'"):
        from lowbeam._embedding.inputs import Inputs

    with debugging(chosen.debug):
        with step(f"reading {os.fsdecode(path)!r}"):
            model = _native.Model.load(os.fsencode(path), chosen.weight_sources(), chosen.native())
        if (settings := model.attachment(ATTACHMENT)) is None:
            raise Error(f"{os.fsdecode(path)!r} is not an embedder; make one with compile_embedder")
        inputs = Inputs(model.attachment(_TOKENIZER) or b"", settings)
        return _embedder(model, inputs, chosen, options.get("calibration"))


def _embedder(model: _native.Model, inputs: Inputs, options: Options, calibration: Any) -> Embedder:
    if calibration is not None:
        passages = inputs.tokenize([line for text in texts_in(calibration) for line in _lines_of(text)], None, None)
        options = options.with_calibration([inputs.padded([passage]) for passage in passages])
    with step("compiling"):
        return Embedder(Engine(make_engine(model, options), options), inputs)


def _lines_of(text: Any) -> list[Any]:
    """A long text would be cut at the model's limit, so each of its lines is a sample."""
    return list(filter(str.strip, text.splitlines())) if isinstance(text, str) else [text]


compile_embedder.__doc__ = f"{compile_embedder.__doc__}{options_help(*ENGINES)}"
