"""Finds the branches that a model takes only when a dynamic size is 1.

Tracing assumes that every dynamic size is at least 2, so it never captures these branches. Most are shortcuts that give
the same result. Running both the model and the program at size 1 shows which ones do not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram

from lowbeam import _torch_private
from lowbeam._progress import logger
from lowbeam._tracing.capture import user_inputs
from lowbeam._tracing.eagerly import are_close, weights_to_run
from lowbeam._tracing.example import Example, LeafAxis, resized
from lowbeam._tracing.tracee import Observations

Eager = Callable[[list[Any]], list[Any]]


@dataclass(frozen=True)
class Branch:
    """The program may be wrong when all of these sizes are 1."""

    leaf_axes: list[LeafAxis]
    line: str | None
    is_known_to_differ: bool = False
    may_be_reached: bool = True
    """False if the guards seem to rule such sizes out anyway."""


def branches_that_matter(
    eager: Eager, program: ExportedProgram, example: Example, observations: Observations
) -> Iterator[Branch]:
    sizes = {leaf_axis: _torch_private.expression_of(size) for leaf_axis, size in observations.sizes.items()}
    sizes = {leaf_axis: size for leaf_axis, size in sizes.items() if torch.is_tensor(example.leaves[leaf_axis[0]])}
    leaf_axis_of = {size: leaf_axis for leaf_axis, size in reversed(sizes.items()) if size.is_symbol}
    if not leaf_axis_of:
        return
    any_size = next(iter(observations.sizes.values()))
    traced, guards = _torch_private.traced_values(any_size), _torch_private.traced_guards(any_size)

    tried: set[frozenset[Any]] = set()
    for tested, line in observations.branches.values():
        condition = _torch_private.expression_of(tested)
        if condition in guards or ~condition in guards:
            continue
        symbols = frozenset(condition.free_symbols & leaf_axis_of.keys())
        for ones in [*(frozenset({symbol}) for symbol in symbols), symbols]:
            if any(earlier <= ones for earlier in tried):
                continue
            values = _within_guards(traced, ones, guards)
            if _holds(condition, values or traced | dict.fromkeys(ones, 1)) == _holds(condition, traced):
                continue
            tried.add(ones)
            leaf_axes = sorted(leaf_axis_of[symbol] for symbol in ones)
            if values is None:
                yield Branch(leaf_axes, line, may_be_reached=False)
                continue
            agrees = _agree(
                eager, program, example, {leaf_axis: int(size.subs(values)) for leaf_axis, size in sizes.items()}
            )
            logger.debug("the model treats size 1 apart at %s; agreement with the program there: %s", line, agrees)
            if not agrees:
                yield Branch(leaf_axes, line, is_known_to_differ=agrees is False)


def facts_that_matter(
    eager: Eager, program: ExportedProgram, example: Example, observations: Observations
) -> list[Any]:
    """The unguarded facts, less those that fail at the least sizes, if the model and its program agree there."""
    if not observations.unguarded:
        return []
    sizes = {leaf_axis: _torch_private.expression_of(size) for leaf_axis, size in observations.sizes.items()}
    sizes = {leaf_axis: size for leaf_axis, size in sizes.items() if torch.is_tensor(example.leaves[leaf_axis[0]])}
    any_size = next(iter(observations.sizes.values()))
    traced, guards = _torch_private.traced_values(any_size), _torch_private.traced_guards(any_size)
    conditions = {fact: _torch_private.expression_of(tested) for fact, tested in observations.unguarded.items()}

    least = dict(traced)
    for symbol in sorted({s for each in conditions.values() for s in each.free_symbols} & set(sizes.values()), key=str):
        low = int(found.lower) if (found := program.range_constraints.get(symbol)) and found.lower > 2 else 1
        own = [guard for guard in guards if symbol in guard.free_symbols]
        while low < least[symbol]:
            tried = least | {symbol: (middle := (low + least[symbol]) // 2)}
            least, low = (tried, low) if all(_holds(guard, tried) for guard in own) else (least, middle + 1)
    flipped = {fact for fact, each in conditions.items() if _holds(each, least) != _holds(each, traced)}
    lengths = {leaf_axis: int(size.subs(least)) for leaf_axis, size in sizes.items()}
    agrees = flipped and _agree(eager, program, example, lengths)
    return [fact for fact in conditions if not (agrees and fact in flipped)]


def _holds(condition: Any, values: dict[Any, Any]) -> bool | None:
    """Returns None if undefined. Setting one size to 1 can make another negative, which PyTorch's `Mod` rejects."""
    try:
        return bool(condition.subs(values))
    except (ArithmeticError, AssertionError, TypeError, ValueError):
        return None


def _within_guards(traced: dict[Any, Any], ones: frozenset[Any], guards: list[Any]) -> dict[Any, Any] | None:
    """Returns values that satisfy the guards with the symbols in `ones` at 1, or None if it finds none.

    A size that a guard ties to one of those symbols, such as a mask's length, shrinks by the same amount.
    """
    values, moved = traced | dict.fromkeys(ones, 1), set(ones)
    while broken := [guard for guard in guards if guard.free_symbols & moved and not _holds(guard, values)]:
        symbols = broken[0].free_symbols & traced.keys()
        shift = min(values[symbol] - traced[symbol] for symbol in symbols & moved)
        tied = {symbol: traced[symbol] + shift for symbol in symbols - moved}
        if not tied or min(tied.values()) < 1:
            return None
        values |= tied
        moved |= tied.keys()
    return values


def _agree(eager: Eager, program: ExportedProgram, example: Example, lengths: dict[LeafAxis, int]) -> bool | None:
    """Whether the model and the program agree at these lengths. Returns None if either fails to run."""

    def leaves() -> list[Any]:
        torch.default_generator.manual_seed(0)
        return [
            _with_varied_values(resized(leaf, {axis: n for (i, axis), n in lengths.items() if i == index}))
            if torch.is_tensor(leaf)
            else leaf
            for index, leaf in enumerate(example.leaves)
        ]

    try:
        with torch.random.fork_rng([]):
            expected = eager(leaves())
            pairs = zip(user_inputs(program), leaves(), strict=True)
            inputs = [torch.tensor(x, dtype=torch.float64) if _is_traced_float(node, x) else x for node, x in pairs]
            actual = program.graph_module(*weights_to_run(program), *inputs)
        return len(actual) == len(expected) and all(map(are_close, actual, expected))
    except Exception as error:
        logger.debug("the model or its program does not run at size 1:", exc_info=error)
        return None


def _is_traced_float(placeholder: torch.fx.Node, leaf: Any) -> bool:
    return type(leaf) is float and torch.is_tensor(placeholder.meta.get("val"))


def _with_varied_values(tensor: torch.Tensor) -> torch.Tensor:
    """Adds noise to a uniform float tensor, since different formulas often agree on all zeros or all ones."""
    is_uniform = tensor.is_floating_point() and bool((tensor == tensor.flatten()[:1]).all())
    return tensor + torch.rand_like(tensor, device="cpu").to(tensor.device) if is_uniform else tensor.clone()
