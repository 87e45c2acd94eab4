"""Whose code a frame runs: the user's, an installed package's, or that of the tools which trace it."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Mapping
from types import CodeType
from typing import Any, NamedTuple

_TOOLS = {"lowbeam", "mpmath", "numpy", "sympy", "torch"} | sys.stdlib_module_names


class Code(NamedTuple):
    """A function's code, with the globals that it ran with."""

    code: CodeType
    namespace: dict[str, Any]


def is_followed(module_name: object) -> bool:
    """Whether the state of this Python module can be a model's. That of PyTorch's layers can."""
    name = str(module_name)
    return name.partition(".")[0] not in _TOOLS or name.startswith(("torch.nn.", "torch.ao."))


def is_installed(namespace: Mapping[str, Any]) -> bool:
    path = str(namespace.get("__file__"))
    return "site-packages" in path or "dist-packages" in path or not is_followed(namespace.get("__name__"))


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> tuple[list[str], list[str], list[str]]:
    """The globals that it uses, the modules that it imports, and all its names. Its inner functions count too."""
    instructions = list(dis.get_instructions(code))
    named = [each.argval for each in instructions if each.opname.endswith("_GLOBAL")]
    imported = [each.argval for each in instructions if each.opname == "IMPORT_NAME"]
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    merged = (
        dict.fromkeys(itertools.chain(*lists))
        for lists in zip((named, imported, list(code.co_names)), *inner, strict=True)
    )
    named, imported, names = map(list, merged)
    return named, imported, names
