"""What `optimize` gives: an object that passes for the module, and compiles it when it is called."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from lowbeam._jit.family import Family
from lowbeam._native import Error
from lowbeam._options import Options
from lowbeam._tracing.threads import is_tracing


def wrapped(module: torch.nn.Module, shapes: Any, options: Options) -> Any:
    """It is of a subclass of the module's class and has the very same attributes. So methods such as `generate` work,
    and when they call `self`, that is the wrapper."""
    if not isinstance(module, torch.nn.Module):
        raise Error(f"optimize takes a torch.nn.Module, not {type(module).__name__}")
    module = getattr(module, "lowbeam_original", module)
    family, cls = Family(module, shapes, options), type(module)

    def delegated_attribute(self: Any, name: str) -> Any:
        """A model such as PEFT's hands out the methods of the one that it wraps."""
        value = cls.__getattr__(self, name)
        if type(value) is not types.MethodType or not isinstance(value.__self__, torch.nn.Module):
            return value
        return types.MethodType(_compiling_submodules(family, value.__func__), value.__self__)

    members = {name: _compiling_submodules(family, method, cls, name) for name, method in _own_methods(cls)}
    members |= {
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__call__": staticmethod(family.call),
        "__getattr__": delegated_attribute,
        "__deepcopy__": lambda _, memo: wrapped(copy.deepcopy(module, memo), shapes, options),
        "__reduce_ex__": lambda _, protocol: (wrapped, (module, shapes, options)),
        "forward": property(
            lambda _: _Forward(family, module.forward),
            lambda _, new: setattr(module, "forward", new),
            lambda _: delattr(module, "forward"),
        ),
        "lowbeam_original": property(lambda _: module),
        "compile_count": property(lambda _: family.compile_count),
    }
    wrapper: Any = object.__new__(type(cls)(cls.__name__, (cls,), members))  # type: ignore[misc]
    object.__setattr__(wrapper, "__dict__", vars(module))
    return wrapper


class _Forward:
    """A wrapper's `forward`. Libraries such as accelerate store it in the module, whose copies must not share it."""

    __slots__ = ("__dict__", "_family", "_forward")  # `functools.wraps` hands on whatever is in `__dict__`

    def __init__(self, family: Family, forward: Callable[..., Any]) -> None:
        functools.update_wrapper(self, forward)
        self._family, self._forward = family, forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._family.call_forward(self._forward, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._forward, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        forward: Any = self._forward
        is_method = type(forward) is types.MethodType
        return (functools.partial, (forward.__func__, forward.__self__) if is_method else (forward,))


def _own_methods(cls: type) -> Iterator[tuple[str, Any]]:
    """Those that a model adds to `nn.Module`."""
    for name in dir(cls):
        method = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(method) and not name.startswith("__") and not hasattr(torch.nn.Module, name):
            yield name, method


def _compiling_submodules(family: Family, method: Callable[..., Any], cls: type | None = None, name: str = "") -> Any:
    """With a class, it calls whatever method that has under the name at the time."""

    def resumed(steps: Any) -> Any:
        sent = None
        try:
            while True:
                sent = yield family.around_submodules(functools.partial(steps.send, sent))
        except StopIteration as end:
            return end.value
        finally:
            steps.close()

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        current = getattr(cls, name) if cls else method
        if is_tracing():
            return current(*args, **kwargs)
        result = family.around_submodules(functools.partial(current, *args, **kwargs))
        return resumed(result) if inspect.isgenerator(result) else result

    return call
