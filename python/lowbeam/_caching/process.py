"""What stays the same within one process, so that no guard checks it, but may differ in the next."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from lowbeam import _native, _torch_private
from lowbeam._caching.digest import Unkeyable
from lowbeam._tracing import autocast
from lowbeam._tracing.code import AttributeUses, Code, is_installed, names_in
from lowbeam._tracing.decompositions import registered_names

_ABOUT_THE_SYSTEM = {"gc", "getpass", "glob", "importlib", "locale", "multiprocessing", "pathlib", "platform", "sys"}
_ABOUT_THE_SYSTEM |= {"os", "posix", "posixpath", "genericpath", "psutil", "resource", "sysconfig"}
_ENVIRONMENT = {"environ", "getenv", "os"}
_UNSTEADY_BUILTINS = {"__import__", "eval", "exec", "globals", "hash", "id"}
_ASKING = {"fromfile", "genfromtxt", "load", "loadtxt", "memmap", "getEffectiveLevel", "isEnabledFor"}
# These count only for code that names them.
_SETTINGS: dict[str, Callable[[], Any]] = {
    "get_num_threads": torch.get_num_threads,
    "initial_seed": torch.initial_seed,
    "get_float32_matmul_precision": torch.get_float32_matmul_precision,
    "allow_tf32": lambda: (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32),
}


def settings() -> list[Any]:
    if _torch_private.has_active_modes():
        raise Unkeyable("a mode of PyTorch is active, such as a default device")
    for name, method in vars(torch.Tensor).items():
        if not is_installed(getattr(method, "__globals__", vars(torch))):
            raise Unkeyable(f"torch.Tensor.{name} has been replaced")
    backends, group = torch.backends, torch.distributed
    return [
        _versions(),
        registered_names(),
        sorted(name for name, method in vars(torch.Tensor).items() if isinstance(method, types.MethodDescriptorType)),
        autocast.settings(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        [backends.cpu.get_cpu_capability(), backends.mha.get_fastpath_enabled()],
        [backends.cudnn.enabled, backends.mkldnn.enabled],
        [getattr(backends.cuda, f"{kind}_sdp_enabled")() for kind in ("cudnn", "flash", "math", "mem_efficient")],
        [torch.cuda.device_count(), torch.cuda.get_device_name() if torch.cuda.is_initialized() else None],
        [group.get_rank(), group.get_world_size()] if group.is_available() and group.is_initialized() else None,
    ]


def settings_read_by(uses: AttributeUses) -> list[Any]:
    return [uses.environment(), *(read() for name, read in _SETTINGS.items() if uses.names(name))]


def require_no_questions_to_the_system(code: Iterable[Code]) -> None:
    """The user's own code may branch on a file's existence, the process's arguments or an object's hash."""
    for function in code:
        if is_installed(function.namespace):
            continue
        names = names_in(function.code)
        held = [function.namespace.get(name) for name in names.globals if name not in _ENVIRONMENT]
        asked = {module.partition(".")[0] for module in (*map(_module_of, held), *names.imported)} & _ABOUT_THE_SYSTEM
        if "os" in names.any:
            asked = asked - {"os"} | {
                f"os.{name}" for name in names.any if name in vars(os) and name not in _ENVIRONMENT
            }
        asked |= _UNSTEADY_BUILTINS.intersection(names.globals) | _ASKING.intersection(names.any)
        if asked:
            raise Unkeyable(
                f"{function.code.co_name} uses {min(asked)}, which may answer differently in another process"
            )


def _module_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    return str(value.__module__) if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) else ""


@functools.cache
def _versions() -> list[Any]:
    """Libraries choose their code by what else is installed, so every package counts. lowbeam's own files count too."""
    installed: list[str] = []
    for folder in sys.path:
        with contextlib.suppress(OSError):
            installed += (name for name in os.listdir(folder or ".") if name.endswith((".dist-info", ".egg-info")))
    own = [Path(_native.__file__), *sorted(Path(__file__).parent.parent.rglob("*.py"))]
    changes = [(status.st_size, status.st_mtime) for status in map(Path.stat, own)]
    return [sys.version, sys.flags.optimize, str(torch.__version__), sorted(set(installed)), changes]
