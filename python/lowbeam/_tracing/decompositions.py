"""Decomposes operators, with the user's registered functions or, where lowbeam lacks an operator, with PyTorch's."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Collection
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from lowbeam import _native, _torch_private
from lowbeam._native import Error
from lowbeam._tracing.failures import summary_of
from lowbeam._tracing.operators import all_nodes, is_named, operator_names
from lowbeam._tracing.recurrent import any_number_of_steps
from lowbeam._tracing.threads import exporting_alone

# A decomposition may use further operators that need one.
_MAX_ROUNDS = 4

_registered: dict[str, Callable[..., Any]] = {}
_use_count = 0


def register(op: Any, function: Callable[..., Any]) -> None:
    if not callable(function):
        raise Error(f"a decomposition must be a function, not {type(function).__name__}")
    _registered[operator_names([op])[0]] = function


def registered_names() -> list[str]:
    return sorted(_registered)


def use_count() -> int:
    """How often this process has applied a registered decomposition."""
    return _use_count


def applying_registered() -> contextlib.AbstractContextManager[Any]:
    """Applies the decompositions while tracing. That saves a second trace, and needs no fake kernel."""
    return _Applying() if _registered else contextlib.nullcontext()


def with_registered(program: ExportedProgram) -> ExportedProgram:
    for _ in range(_MAX_ROUNDS):
        table = {op: function for op in _operators_of(program) if (function := _registered_for(op))}
        if not table:
            return program
        try:
            program = decomposed(program, table)
        except Exception as error:
            raise Error(f"the registered decomposition of {_listed(table)} fails: {summary_of(error)}") from error
    raise Error(f"the registered decomposition of {_listed(table)} keeps using operators that need one")


def without_unknown_operators(program: ExportedProgram, kept: Collection[str] = ()) -> ExportedProgram | None:
    """Decomposes the operators that the importer lacks, except the `kept` ones. Returns None if PyTorch cannot.

    That also dissolves each `vmap`, whose region can be imported only as a whole.
    """
    known = {".".join(target.split(".")[:2]) for target in _native.operator_schemas()}
    tried: set[Any] = set()
    given = program
    for _ in range(_MAX_ROUNDS):
        unknown = {op for op in _operators_of(program) if not _is_known(op, known)} - tried
        table = _torch_private.decompositions_of({op for op in unknown if not any(is_named(op, name) for name in kept)})
        if not table and not any(
            _torch_private.is_vmap_marker(node.target) for node in all_nodes(program.graph_module)
        ):
            break
        tried |= table.keys()
        try:
            program = decomposed(program, table)
        except Exception:  # the importer's own report says more than PyTorch's would
            return None
    return None if program is given else program


def decomposed(program: ExportedProgram, table: dict[Any, Callable[..., Any]]) -> ExportedProgram:
    """The result is also functionalized: writes to inputs and buffers become outputs."""
    with (
        exporting_alone(),
        warnings.catch_warnings(),
        any_number_of_steps(),
    ):
        warnings.simplefilter("ignore")
        return _torch_private.without_effect_tokens(program.run_decompositions(table))


class _Applying(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling():  # inside control flow, which `with_registered` handles later
            return function(*args, **kwargs)
        return (_registered_for(_torch_private.overload_for(function, args, kwargs)) or function)(*args, **kwargs)


def _registered_for(op: Any) -> Callable[..., Any] | None:
    global _use_count
    if not hasattr(op, "overloadpacket"):
        return None
    function = _registered.get(str(op)) or _registered.get(str(op.overloadpacket))
    _use_count += function is not None
    return function


def _listed(table: dict[Any, Any]) -> str:
    return " or ".join(sorted(map(str, table)))


def _operators_of(program: ExportedProgram) -> set[Any]:
    return {node.target for node in all_nodes(program.graph_module) if hasattr(node.target, "overloadpacket")}


def _is_known(operator: Any, known: set[str]) -> bool:
    name = str(operator.overloadpacket)
    return not known.isdisjoint({name, name.removesuffix("_"), name.removesuffix("_copy")})
