"""The keywords of the public functions. Most are rows of the table in `src/model/options.cpp`."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lowbeam import _native, _spellings
from lowbeam._native import Error, OptionType
from lowbeam._progress import show
from lowbeam._runtime.arrays import WeightSources, weight_sources
from lowbeam._runtime.calls import files_and_calls, flat_calls

OPTIONS = {option.name: option for option in _native.option_table()}
TARGETS = {target.name: target for target in _native.target_table()}
ENGINES = ("cpu", "cuda")
FORMATS = tuple(name for name, target in TARGETS.items() if target.extension in (".onnx", ".mlir"))
PARTITIONING = ("require_full_compilation", "torch_executed_ops", "torch_executed_modules", "min_block_size", "dryrun")


@dataclass(frozen=True)
class Options:
    """Valid options. Beside the native ones are those that say what stays in PyTorch, which only Python can act on."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """The native options that were given, as the user gave them."""
    require_full_compilation: bool = False
    torch_executed_ops: Collection[Any] = ()
    torch_executed_modules: Collection[Any] = ()
    min_block_size: int = 1
    dryrun: bool | str | os.PathLike[str] = False
    debug: bool = False
    calibration_calls: Collection[Any] = ()
    """Those that are in memory. The `calibration` among the settings has the others' files."""

    @staticmethod
    def parse(given: Mapping[str, Any], other_names: Collection[str] = ()) -> Options:
        """`other_names` are the caller's own keywords, which a misspelt name may have been meant for."""
        given = _spellings.translated({name: value for name, value in given.items() if value is not None})
        own = {name: given.pop(name) for name in (*PARTITIONING, "debug") if name in given}
        for name, value in own.items():
            _check_python_option(name, value)
        if unknown := [name for name in given if name not in OPTIONS]:
            known = [*OPTIONS, *PARTITIONING, "debug", *_spellings.OPTION_NAMES, *other_names]
            (nearest,) = difflib.get_close_matches(str(unknown[0]), known, 1, cutoff=0)
            raise Error(f"there is no option named {unknown[0]!r}; did you mean {nearest!r}?")
        if "calibration" in given:
            given["calibration"], own["calibration_calls"] = files_and_calls("calibration", given["calibration"])
            if not given["calibration"] and not own["calibration_calls"]:
                raise Error("calibration has no calls; give some, or leave it out")
        options = Options(given, **own)
        options.native()
        if options.require_full_compilation and (listed := options.lists_for_pytorch()):
            raise Error(f"{listed} leaves work to PyTorch, which require_full_compilation forbids")
        return options

    @staticmethod
    def parse_for_text(given: Mapping[str, Any], model: str, *other_names: str) -> Options:
        """For a generator or an embedder. It leaves out the calibration, which is text there, and not calls."""
        options = Options.parse({**given, "calibration": None}, other_names)
        if name := options.lists_for_pytorch() or (options.dryrun and "dryrun"):
            raise Error(f"{name} has no meaning here, as {model} runs without PyTorch")
        if options.get("sizes"):
            raise Error(f"sizes has no meaning here, as {model} takes text of any length")
        return options

    def with_calibration(self, calls: Collection[Any]) -> Options:
        if not calls:
            raise Error("calibration has no text; give some, or leave it out")
        return replace(self, calibration_calls=calls).with_settings(calibration=[])

    def get(self, name: str) -> Any:
        return self.settings.get(name)

    def with_settings(self, **settings: Any) -> Options:
        return replace(self, settings={**self.settings, **settings})

    def lists_for_pytorch(self) -> str | None:
        """The name of an option that lists something to leave to PyTorch, if one does."""
        return next((name for name in ("torch_executed_ops", "torch_executed_modules") if getattr(self, name)), None)

    @property
    def changes_model(self) -> bool:
        return any(OPTIONS[name].changes_model and bool(value) for name, value in self.settings.items())

    def weight_sources(self) -> WeightSources:
        return weight_sources(self.get("weights"), bool(self.get("partial_weights")))

    def native(self) -> _native.CompileOptions:
        """All but `weights`, which may be tensors, and so go to the import by way of `weight_sources`."""
        native = _native.CompileOptions()
        for name, value in self.settings.items():
            if name != "weights" and value is not None:
                for text in _as_texts(OPTIONS[name], value):
                    native.set(name, os.fsencode(text))
        return native

    def applied_to(
        self, model: _native.Model, target: _native.Target, embedding: tuple[bytes, bool] | None = None
    ) -> _native.Compilation:
        """For a model that is one part of a PyTorch model, `embedding` has the arguments of `CompileOptions.embed`."""
        native = self.native()
        if embedding:
            native.embed(*embedding)
        calls = flat_calls("calibration", self.calibration_calls, model) if self.calibration_calls else []
        return _native.compile(model, native, target, calls, show)

    def require_no_calibration(self, because: str) -> None:
        if self.get("calibration") is not None:
            raise Error(f"calibration has no meaning here, as {because}; compile the whole model, or export it")

    def target_among(self, names: Collection[str] = TARGETS) -> _native.Target:
        """The target that the options ask for. Raises unless it is one of these, and takes every option given."""
        return self.native().choose_target(sum({TARGETS[name].kind for name in names}))

    def require_live_weights(self) -> Options:
        """For `optimize` and `torch.compile`, whose engines follow the module's own weights."""
        self.target_among(ENGINES)
        self.require_no_calibration("the engines follow a module")
        if self.get("sizes"):
            raise Error("sizes has no meaning for an engine that follows a module, whose calls decide the sizes")
        if name := next((name for name in ("weights", "partial_weights") if self.get(name)), None):
            raise Error(f"{name} has no meaning for an engine that follows a module; load the weights into the module")
        return self


def options_help(*targets: str, also: int = 0) -> str:
    """The options that these targets take, and those of the kinds `also`, as lines for a docstring."""
    kinds = sum({TARGETS[name].kind for name in targets}) | also
    return "".join(f"\n        {option.name}: {option.help}." for option in OPTIONS.values() if option.targets & kinds)


def _as_texts(option: _native.Option, value: Any) -> list[Any]:
    """What `CompileOptions.set` takes for a Python value: a string or a path, or one for each item of a list."""
    if option.type == OptionType.FLAG:
        _require(option.name, value, value in (True, False), "True or False")
        return ["true" if value else "false"]
    if option.type == OptionType.INTEGER:
        _require(option.name, value, hasattr(value, "__index__"), "a small integer")
        return [str(int(value))]
    if option.type == OptionType.PATH:
        _require(option.name, value, isinstance(value, str | bytes | os.PathLike), "a path")
        return [value]
    if option.type == OptionType.SIZES:
        is_valid = isinstance(value, Mapping) and all(hasattr(size, "__index__") for size in value.values())
        _require(option.name, value, is_valid, 'a mapping from names to integers, such as {"batch": 1}')
        return [f"{getattr(name, '__name__', name)}={int(size)}" for name, size in value.items()]  # a Dim will do
    if option.type in (OptionType.NAMES, OptionType.PATHS):
        is_list = isinstance(value, Collection) and not isinstance(value, str)
        is_valid = is_list and all(isinstance(item, str | os.PathLike) for item in value)
        _require(option.name, value, is_valid, "a list of strings")
        return list(value)
    return [str(value).removeprefix("torch.")]  # a dtype or a device will do for its name


def _check_python_option(name: str, value: Any) -> None:
    if name == "min_block_size":
        _require(name, value, isinstance(value, int), "an integer")
    elif name.startswith("torch_executed_"):
        _require(name, value, isinstance(value, list | tuple | set | frozenset), "a list or a set")
    elif name != "dryrun" or not isinstance(value, str | os.PathLike):
        _require(name, value, isinstance(value, bool), "True or False")


def _require(name: str, value: object, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise Error(f"{name} must be {expected}, not {value!r}")
