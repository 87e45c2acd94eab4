"""The options that name modules, `keep_float32` and `torch_executed_modules`, for a model that is in several graphs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import fx

from lowbeam import _native
from lowbeam._native import Error
from lowbeam._options import Options


class ModuleName(NamedTuple):
    path: str
    class_name: str


def modules_around(node: fx.Node) -> list[ModuleName]:
    """The modules in whose `forward` the node was recorded."""
    return [ModuleName(path, _class_name(cls)) for path, cls in (node.meta.get("nn_module_stack") or {}).values()]


def is_listed(module: ModuleName, listed: Collection[Any]) -> bool:
    """An entry is a class, its name with or without the package, or a path or pattern as for `keep_float32`."""
    names = map(_class_name, listed)
    return any(f".{module.class_name}".endswith(f".{name}") or _native.is_within(module.path, name) for name in names)


def unmatched_name(modules: Iterable[ModuleName], options: Options) -> str | None:
    """Describes the first entry of either option that names none of these modules, if there is one."""
    known = {ModuleName("", ""), *modules}
    example = next((f"; one is {path!r}" for path, _ in sorted(known) if path), "")
    for pattern in options.get("keep_float32") or ():
        if not any(_native.is_within(module.path, pattern) for module in known):
            return f"keep_float32 has {pattern!r}, which names no module{example}"
    for entry in options.torch_executed_modules:
        if not any(is_listed(module, [entry]) for module in known):
            return f"torch_executed_modules has {entry!r}, which names no module or class of one{example}"
    return None


def require_matched_names(modules: Iterable[ModuleName], options: Options) -> None:
    if complaint := unmatched_name(modules, options):
        raise Error(complaint)


def modules_of(root: torch.nn.Module) -> list[ModuleName]:
    return [ModuleName(path, _class_name(type(each))) for path, each in root.named_modules(remove_duplicate=False)]


def for_submodule(options: Options, root: torch.nn.Module, submodule: torch.nn.Module) -> Options:
    """The options for compiling a submodule on its own, in whose graph the paths start from that submodule."""
    patterns = options.get("keep_float32") or ()
    if submodule is root or not (patterns or options.torch_executed_modules):
        return options
    prefix = next(path for path, each in root.named_modules() if each is submodule)
    modules = modules_of(root)

    def paths_within(outer: Collection[str]) -> list[str]:
        inside = (path for path, _ in modules if _native.is_within(path, prefix))
        chosen = (path for path in inside if any(_native.is_within(path, pattern) for pattern in outer))
        return [path.removeprefix(prefix).lstrip(".") for path in chosen]

    in_pytorch = [module.path or "*" for module in modules if is_listed(module, options.torch_executed_modules)]
    options = replace(options, torch_executed_modules=paths_within(in_pytorch))
    return options.with_settings(keep_float32=paths_within(patterns))


def _class_name(cls: Any) -> str:
    return f"{cls.__module__}.{cls.__qualname__}" if isinstance(cls, type) else str(cls)
