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
    """An entry is a class, its name with any of its packages, or a path or pattern as for `keep_float32`."""
    return any(_is_class(module, name) or _native.is_within(module.path, name) for name in map(_class_name, listed))


def _is_class(module: ModuleName, name: str) -> bool:
    """Libraries export classes from a parent package, as with `torch.nn.Tanh`, so the middle may be left out."""
    (package, _, own), (given_package, _, given) = module.class_name.rpartition("."), name.rpartition(".")
    return own == given and (not given_package or f".{given_package}." in f".{package}.")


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
    """Resolves both options to the paths that a graph of the submodule, or of the root itself, has.

    A graph does not show containers, or the root's class, and has only one of the paths of a shared module.
    """
    patterns = options.get("keep_float32") or ()
    if not (patterns or options.torch_executed_modules):
        return options
    tree = dict(root.named_modules(remove_duplicate=False))
    listed = [name.path for name in modules_of(root) if is_listed(name, options.torch_executed_modules)]
    in_pytorch = {id(part) for path in listed for part in tree[path].modules()}
    kept = {id(part) for path, part in tree.items() if any(_native.is_within(path, each) for each in patterns)}

    def outermost_paths(chosen: set[int]) -> list[str]:
        paths = {path for path, part in submodule.named_modules(remove_duplicate=False) if id(part) in chosen}
        return sorted(path for path in paths if "." not in path or path.rpartition(".")[0] not in paths)

    options = replace(options, torch_executed_modules=outermost_paths(in_pytorch))
    return options.with_settings(keep_float32=outermost_paths(kept))


def _class_name(cls: Any) -> str:
    return f"{cls.__module__}.{cls.__qualname__}" if isinstance(cls, type) else str(cls)
