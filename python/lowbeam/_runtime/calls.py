"""Whole calls of a model that the user gives as data, as for calibration."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from lowbeam._native import Error, Model
from lowbeam._runtime.arrays import as_array
from lowbeam._runtime.convention import CallingConvention


def files_and_calls(name: str, given: object) -> tuple[list[Any], list[Any]]:
    """Separates the paths from the calls, and makes each call a tuple or a dict. One may also be the only argument."""
    if isinstance(given, str | os.PathLike):
        return [given], []
    if not isinstance(given, Iterable) or isinstance(given, bytes | Mapping) or hasattr(given, "shape"):
        raise Error(f"{name} must be a list of calls, not {type(given).__name__}; put a single call in a list")
    files, calls = [], []
    for item in given:
        if isinstance(item, str | os.PathLike):
            files.append(item)
        else:
            calls.append(
                item if isinstance(item, Mapping) else tuple(item) if isinstance(item, tuple | list) else (item,)
            )
    return files, calls


def flat_calls(name: str, calls: Iterable[Any], model: Model) -> list[list[Any]]:
    """The graph's inputs for each call that `files_and_calls` gave."""
    convention, torch = CallingConvention(model.calling_convention), sys.modules.get("torch")
    flat: list[list[Any]] = []
    for call in calls:
        args = () if isinstance(call, Mapping) else call
        try:
            leaves, _ = convention.leaves(args, dict(call) if isinstance(call, Mapping) else {})
            on_host = [leaf.cpu() if getattr(leaf, "is_cuda", False) else leaf for leaf in leaves]
            flat.append([as_array(torch, own, kind, on_host[i], False) for i, own, kind in convention.graph_inputs])
        except Error as error:
            raise Error(f"{name}[{len(flat)}]: {error}") from error
    return flat
