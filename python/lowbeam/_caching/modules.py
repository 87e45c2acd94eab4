"""The key of a graph that `optimize` has traced.

A guard compares snapshots within a process. Here their digests are compared between processes. A snapshot depends on
which functions ran, so an entry lists those, and is of use only where the very same code has been imported.
"""

from __future__ import annotations

import contextlib
import dis
import gc
import inspect
import itertools
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from lowbeam._caching import process
from lowbeam._caching.digest import Unkeyable, code_digest, digest_of, sources_digest
from lowbeam._caching.partitions import Record
from lowbeam._progress import logger
from lowbeam._runtime.convention import CallingConvention
from lowbeam._tracing.code import AttributeUses, Code, is_installed, names_in
from lowbeam._tracing.guard import Guard, Places
from lowbeam._tracing.snapshot import ByIdentity, Snapshot

_ABOUT_FILES = {"exists", "glob", "is_dir", "is_file", "iterdir", "resolve", "rglob", "stat"}
_PLAIN = (bool, int, float, str, type(None))


def outline_of(module: torch.nn.Module) -> list[Any]:
    """What tells one model from another before it has been traced: its classes, and their plain attributes."""
    seen: set[int] = set()

    def attributes(owner: Any, depth: int) -> Iterator[Any]:
        seen.add(id(owner))
        for name, value in sorted(vars(owner).items()):
            if type(value) in _PLAIN:
                yield name, value
            elif depth and name == "config" and id(value) not in seen and hasattr(value, "__dict__"):
                yield from attributes(value, depth - 1)

    return [(path, type(part), list(attributes(part, 1))) for path, part in module.named_modules()]


def header_for(guard: Guard, convention: CallingConvention) -> Record:
    if not all(type(target.key) in (int, str) for target in guard.places.assignments):
        raise Unkeyable("it assigns a tensor under a key that is no name or number")
    return {
        "code": [_description_of(function) for function in guard.code],
        "looked_up": sorted(guard.uses.looked_up),
        "variables": sorted(guard.uses.variables),
        "places": guard.places,
        "results": (results := convention.names_in_result()),
        "state": _digest_of_state(guard, results),
    }


def guard_for(header: Record, roots: dict[str, Any]) -> Guard | None:
    """A guard for the present state, if that is the state in which the entry was traced."""
    if (code := _living(header["code"])) is None:
        return None
    uses = AttributeUses.of(code, header["looked_up"], header["variables"])
    with contextlib.suppress(IndexError):  # the module has fewer tensors
        guard = Guard(roots, code, uses, lambda _: Places.from_json(header["places"]))
        if _digest_of_state(guard, header["results"]) == header["state"]:
            return guard
    logger.info("a cached graph was traced with other code, attributes or settings")
    return None


def _description_of(function: Code) -> tuple[str, str, str]:
    return str(function.namespace.get("__name__")), function.code.co_name, code_digest(function.code)


def _living(descriptions: list[list[str]]) -> list[Code] | None:
    """Finds the functions among those that exist. Nothing is imported, since an entry must not decide what runs."""
    modules, names = {module for module, _, _ in descriptions}, {name for _, name, _ in descriptions}
    found: dict[tuple[str, ...], dict[int, Code]] = {}
    for function in gc.get_objects():
        if type(function) is types.FunctionType and str(function.__globals__.get("__name__")) in modules:
            for code in _with_inner(function.__code__):
                if code.co_name in names:
                    own = Code(code, function.__globals__)
                    found.setdefault(_description_of(own), {})[id(own.namespace)] = own
    if missing := [description for description in descriptions if tuple(description) not in found]:
        logger.info("a cached graph ran %s.%s, which has changed, or has not been imported", *missing[0][:2])
        return None
    return [own for description in descriptions for own in found[tuple(description)].values()]


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _with_inner(constant)


def _digest_of_state(guard: Guard, results: list[str]) -> str:
    snapshot, traced = guard.traced_state()
    process.require_no_questions_to_the_system(guard.code)
    own = [function.code for function in guard.code if not is_installed(function.namespace)]
    _require_nothing_hidden(snapshot, own, guard.code)
    sources = sources_digest({str(function.namespace.get("__name__")) for function in guard.code})
    classes = (each.value for each in snapshot.description if type(each) is ByIdentity and isinstance(each.value, type))
    meanings = CallingConvention.meanings_of(results, classes)
    orders = [list(items) for name, items in snapshot.sets if any(_may_iterate(code, name) for code in own)]
    return digest_of(
        [
            traced,
            list(_decorators_in(snapshot, guard.code)),
            sources,
            meanings,
            orders,
            process.settings_read_by(guard.uses),
        ]
    )


def _require_nothing_hidden(snapshot: Snapshot, own: list[types.CodeType], executed: list[Code]) -> None:
    """`own` is the user's own code among what ran."""
    for function in snapshot.cached_functions:
        if not is_installed(getattr(function.__wrapped__, "__globals__", {})):
            raise Unkeyable(f"{function.__qualname__} may answer from its cache, with what it read before the trace")
    made = {inner for function in executed for inner in function.code.co_consts if type(inner) is types.CodeType}
    for code in own:
        if set(code.co_freevars) - {"__class__"} and code not in snapshot.reached_code and code not in made:
            raise Unkeyable(f"the closure of {code.co_name} is held by an object that cannot be looked into")
    has_path = any(type(each) is ByIdentity and isinstance(each.value, Path) for each in snapshot.description)
    if has_path and (asked := _ABOUT_FILES.intersection(name for code in own for name in names_in(code).any)):
        raise Unkeyable(f"it may call {min(asked)} on a path")


def _may_iterate(code: types.CodeType, name: Any) -> bool:
    """Whether it uses this attribute or global other than after `in`. The order of a set differs between processes."""
    if name not in code.co_names:
        return False
    pairs = itertools.pairwise(dis.get_instructions(code))
    return any(each.argval == name and after.opname != "CONTAINS_OP" for each, after in pairs)


def _decorators_in(snapshot: Snapshot, code: list[Code]) -> Iterable[Any]:
    """The settings of decorators such as `torch.autocast`, which are in closures that a snapshot does not follow."""
    executed = {function.code for function in code}
    for wrapper in snapshot.decorated:
        yield dict(vars(wrapper).get("registry", {}))  # of `functools.singledispatch`
        if hasattr(inner := inspect.unwrap(wrapper), "__code__") and inner.__code__ not in executed:
            continue
        for cell in wrapper.__closure__ or ():
            if (value := cell.cell_contents) is not wrapper.__wrapped__ and value is not wrapper:
                owner = getattr(value, "__self__", value)
                if isinstance(owner, torch.autocast):  # it also remembers the last call's surroundings
                    yield [setting for name, setting in sorted(vars(owner).items()) if not name.startswith("prev")]
                elif isinstance(owner, contextlib.ContextDecorator):
                    yield type(owner), {name: setting for name, setting in vars(owner).items() if name != "gen"}
                else:
                    yield value
