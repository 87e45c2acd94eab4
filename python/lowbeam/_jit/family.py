"""A module that `optimize` was given, and those of its submodules that Python code calls."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._jit.follower import Follower
from lowbeam._jit.routing import routed_by, unrouted
from lowbeam._native import Error
from lowbeam._options import Options
from lowbeam._partition import modules
from lowbeam._progress import FallbackWarning
from lowbeam._runtime.gradients import NEEDS_GRADIENTS
from lowbeam._tracing.threads import is_tracing


class Family:
    def __init__(self, root: torch.nn.Module, shapes: Any, options: Options) -> None:
        self._root, self._shapes, self._options = root, shapes, options
        modules.require_matched_names(modules.modules_of(root), options)
        self._followers: dict[tuple[int, Any], Follower] = {}
        """By the module's id, and the `forward` that is called without hooks, if any."""
        self._outsiders: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._has_warned = False
        self._overrides_call = any("__call__" in vars(cls) for cls in type(root).__mro__ if cls is not torch.nn.Module)

    @property
    def compile_count(self) -> int:
        return sum(follower.variants.compile_count for follower in list(self._followers.values()))

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():  # it is part of a larger model
            return self._root(*args, **kwargs)
        if self._overrides_call:
            return self.around_submodules(partial(self._root, *args, **kwargs))
        return self._call(self._root, None, *args, **kwargs)

    def call_forward(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`forward` is what the root's was when the caller asked for it, and may since have been wrapped."""
        if is_tracing():
            return forward(*args, **kwargs)
        is_whole_call = forward == self._root.forward and not _torch_private.hooks_of(self._root)
        return self._call(self._root, None if is_whole_call else forward, *args, **kwargs)

    def around_submodules(self, run: Callable[[], Any]) -> Any:
        """Runs Python code, and compiles whichever modules of the family that calls."""
        with routed_by(self._route):
            return run()

    def _route(self, module: torch.nn.Module) -> Callable[..., Any] | None:
        if (id(module), None) not in self._followers and not self._is_worth_compiling(module):
            return None
        return partial(self._call, module, None)

    def _is_worth_compiling(self, module: torch.nn.Module) -> bool:
        """A module with no weights and no children, such as an activation, is not worth an engine of its own."""
        has_contents = any(_torch_private.registries_of(module)) or next(module.children(), None) is not None
        if module is not self._root and (not has_contents or id(module) in self._outsiders):
            return False
        members = {id(member) for member in self._root.modules()}
        with self._lock:
            self._followers = {key: follower for key, follower in self._followers.items() if key[0] in members}
        if id(module) not in members:
            self._outsiders[id(module)] = module
        return id(module) in members

    def _call(self, module: torch.nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_root = module is self._root
        with self._lock:
            if (follower := self._followers.get((id(module), forward))) is None:
                shapes = self._shapes if is_root else None
                options = modules.for_submodule(self._options, self._root, module)
                follower = Follower(module, forward, shapes, options, self.around_submodules, is_root)
                self._followers[id(module), forward] = follower
        if torch.is_grad_enabled() and self._needs_gradients(module, _torch_private.leaves_of((args, kwargs))):
            if is_root or self._options.require_full_compilation:
                raise Error(NEEDS_GRADIENTS)
            warnings.warn(f"{type(module).__name__} runs in PyTorch: {NEEDS_GRADIENTS}", FallbackWarning, stacklevel=4)
            return unrouted(partial(_torch_private.call_with_hooks(module), *args, **kwargs))
        return unrouted(follower.call, args, kwargs)

    def _needs_gradients(self, module: torch.nn.Module, leaves: list[Any]) -> bool:
        if any(torch.is_tensor(leaf) and leaf.requires_grad for leaf in leaves):
            return True
        if (module.training or not self._has_warned) and any(weight.requires_grad for weight in module.parameters()):
            if module.training:
                return True
            self._has_warned = True
            warnings.warn("lowbeam's results carry no gradients; call the model under torch.no_grad()", stacklevel=4)
        return False
