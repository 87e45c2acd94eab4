"""The options of `compile`, `optimize` and the `torch.compile` backend, under the names that Torch-TensorRT has."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from lowbeam._native import Error, Model, bytes_named, gpu_named

# The engine keeps the model's own dtypes, has 64-bit types, and accumulates in float32.
_FLAGS_WITHOUT_EFFECT = ("truncate_double", "truncate_long_and_double", "use_explicit_typing", "use_fp32_acc")
_SCHEMES = ("int8", "int8-weights", "int4-weights")


@dataclass(frozen=True)
class Options:
    require_full_compilation: bool = False
    min_block_size: int = 1
    torch_executed_ops: Collection[Any] = ()
    dryrun: bool | str | os.PathLike[str] = False
    debug: bool = False
    threads: int | None = None
    device: Any = None
    """If None, where the tensors are."""
    tf32: bool = False
    quantize: str | None = None

    @staticmethod
    def parse(given: Mapping[str, Any], other_names: Collection[str] = ()) -> Options:
        """`other_names` are the caller's own parameters, one of which a wrong name may have been meant for."""
        own = [field.name for field in fields(Options)]
        known = [*own, "disable_tf32", "enabled_precisions", *_FLAGS_WITHOUT_EFFECT]
        for name, value in given.items():
            if name not in known:
                nearest = difflib.get_close_matches(str(name), [*known, *other_names], 1, cutoff=0)
                raise Error(f"there is no option named {name!r}; did you mean {nearest[0]!r}?")
            _check(name, value)
        if "disable_tf32" in given:
            if given.get("tf32") == given["disable_tf32"]:
                raise Error("tf32 and disable_tf32 contradict each other; give just one")
            given = {**given, "tf32": not given["disable_tf32"]}
        options = Options(**{name: given[name] for name in own if name in given})
        if options.require_full_compilation and options.torch_executed_ops:
            raise Error("torch_executed_ops leaves operators to PyTorch, which require_full_compilation forbids")
        return options


def quantized(model: Model, options: Options) -> Model:
    return model if options.quantize is None else model.quantized(options.quantize, options.threads)


def bytes_of(memory_limit: int | str | None) -> int | None:
    return None if memory_limit is None else bytes_named(str(memory_limit))


def check_integer(name: str, value: object) -> None:
    if not isinstance(value, int) or abs(value) >= 2**31:
        raise Error(f"{name} must be a small integer, not {value!r}")


def _check(name: str, value: Any) -> None:
    is_collection = isinstance(value, list | tuple | set | frozenset)
    if name == "device":
        gpu_named(str(value))
    elif name in ("threads", "min_block_size"):
        if name != "threads" or value is not None:
            check_integer(name, value)
    elif name == "quantize":
        if value is not None and value not in _SCHEMES:
            raise Error(f"quantize must be None or one of {', '.join(map(repr, _SCHEMES))}, not {value!r}")
    elif name == "torch_executed_ops":
        if not is_collection:
            raise Error(f"{name} must be a set of operators or of their names, not {value!r}")
    elif name == "enabled_precisions":
        if not is_collection or not value or any(type(item).__name__ != "dtype" for item in value):
            raise Error(f"{name} must be a set of dtypes, such as {{torch.float32}}, not {value!r}")
    elif not isinstance(value, bool) and not (name == "dryrun" and isinstance(value, str | os.PathLike)):
        raise Error(f"{name} must be True or False, not {value!r}")
