"""Whole calls of a model that the user gives as data, as for calibration."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from lowbeam._native import Error, Model
from lowbeam._runtime.arrays import as_array
from lowbeam._runtime.convention import CallingConvention


def listed(name: str, calls: object) -> list[Any]:
    """Makes each call a tuple or a dict, and leaves paths as they are. A call may also be the only argument."""
    if not isinstance(calls, Iterable) or isinstance(calls, str | bytes | Mapping) or hasattr(calls, "shape"):
        raise Error(f"{name} must be a list of calls, not {type(calls).__name__}; put a single call in a list")
    as_they_are = tuple | Mapping | str | os.PathLike
    return [c if isinstance(c, as_they_are) else tuple(c) if isinstance(c, list) else (c,) for c in calls]


def flat_calls(name: str, calls: Iterable[Any], model: Model) -> list[list[Any]]:
    """The graph's inputs for each call that `listed` gave."""
    convention, torch = CallingConvention(model.calling_convention), sys.modules.get("torch")
    flat: list[list[Any]] = []
    for call in calls:
        args = () if isinstance(call, Mapping) else call if isinstance(call, tuple) else (call,)
        try:
            leaves, _ = convention.leaves(args, dict(call) if isinstance(call, Mapping) else {})
            on_host = [leaf.cpu() if getattr(leaf, "is_cuda", False) else leaf for leaf in leaves]
            flat.append([as_array(torch, own, kind, on_host[i], False) for i, own, kind in convention.graph_inputs])
        except Error as error:
            raise Error(f"{name}[{len(flat)}]: {error}") from error
    return flat
