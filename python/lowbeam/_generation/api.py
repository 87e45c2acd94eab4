"""The public functions that make a `Generator`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from lowbeam import _native
from lowbeam._extras import needing
from lowbeam._generation.generator import Generator
from lowbeam._generation.prompts import calibration_calls
from lowbeam._native import Error
from lowbeam._options import ENGINES, OPTIONS, Options, options_help
from lowbeam._progress import debugging, show, step
from lowbeam._runtime.devices import on_its_device

if TYPE_CHECKING:
    from lowbeam._text.tokenizer import Tokenizer

_TOKENIZER, _TOKENIZER_SETTINGS = "tokenizer", "tokenizer_settings"


def compile_generator(
    model: Any, tokenizer: Any = None, *, trust_remote_code: bool = False, **options: Any
) -> Generator:
    """Compiles a Hugging Face decoder for generating text.

    Here `calibration` is a list of texts.

    Raises:
        Error: If the model cannot be proved to give the right answer this way. The message says why.

    Args:
        model: A causal language model, its name on the Hugging Face Hub, or its folder.
        tokenizer: A tokenizer, its name or its folder. By default that of a name or a folder, and none for a model.
        trust_remote_code: Whether to run the Python code that comes with the model's files."""
    if isinstance(model, str | os.PathLike) and os.path.isfile(model):
        raise Error(f"{os.fsdecode(model)!r} is a file; give a model's name or folder, or open it with load_generator")
    chosen, calibration = _parse(options, "tokenizer", "trust_remote_code")
    precision = str(chosen.get("precision") or "").removeprefix("torch.")
    with needing("compiling a generator needs torch and transformers; pip install them"):
        from lowbeam._generation import pretrained
        from lowbeam._generation.tracing import import_decoder

    with debugging(chosen.debug):
        with step("loading the model"):
            module, tokenizer = pretrained.load(model, tokenizer, trust_remote_code)
        attachments = dict(zip((_TOKENIZER, _TOKENIZER_SETTINGS), pretrained.tokenizer_files(tokenizer), strict=False))
        description = pretrained.context_length(module), pretrained.generation_defaults(module)
        decoder = import_decoder(module, precision, chosen.weight_sources(), *description, attachments)
        return _generator(decoder, chosen, calibration)


def load_generator(path: str | os.PathLike[str], **options: Any) -> Generator:
    """Opens what `Generator.save` wrote. It needs no torch. It takes `compile_generator`'s `options`."""
    chosen, calibration = _parse(options)
    with debugging(chosen.debug):
        with step(f"reading {os.fsdecode(path)!r}"):
            decoder = _native.load_decoder(os.fsencode(path), chosen.weight_sources(), chosen.native())
        return _generator(decoder, chosen, calibration)


def _parse(given: dict[str, Any], *other_names: str) -> tuple[Options, Any]:
    """Returns the calibration apart, as it is text here, and not calls."""
    options = Options.parse_for_text(given, "a generator", *other_names)
    _native.Generator.check_options(options.native())
    return options, given.get("calibration")


def _generator(decoder: _native.Model, options: Options, calibration: Any) -> Generator:
    context_length, tokenizer = _native.context_length_of(decoder), _tokenizer_of(decoder)
    calls = [] if calibration is None else calibration_calls(calibration, tokenizer, context_length)
    with step("compiling"):
        native = _native.Generator.of(decoder, on_its_device(options).native(), calls, show)
    settings = {name: value for name, value in options.settings.items() if not OPTIONS[name].changes_model}
    return Generator(native, tokenizer, settings)


def _tokenizer_of(decoder: _native.Model) -> Tokenizer | None:
    if (definition := decoder.attachment(_TOKENIZER)) is None:
        return None
    with needing("this generator has a tokenizer, which needs an extra: pip install 'lowbeam[text]'"):
        from lowbeam._text.tokenizer import Tokenizer
    return Tokenizer(definition, decoder.attachment(_TOKENIZER_SETTINGS) or b"")


compile_generator.__doc__ = f"{compile_generator.__doc__}{options_help(*ENGINES, also=_native.FOR_GENERATORS)}"
