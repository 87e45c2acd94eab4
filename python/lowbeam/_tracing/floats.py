"""Floats that may differ from call to call, such as the strength of a LoRA.

PyTorch traces such a float as an unbacked symbol, and fails at a test like `if scale == 1`. Here the example's value
decides the test, and the outcome becomes a condition that later calls must meet.
"""

from __future__ import annotations

import builtins
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from lowbeam import _torch_private

ARGUMENT = "lowbeam_floats"
"""The keyword under which a program takes the varying floats of its module's state."""


class Conditions:
    """The conditions that a trace has put on the floats among a call's leaves."""

    def __init__(self) -> None:
        self._symbols: dict[Any, int] = {}
        self._outcomes: dict[Any, Any] = {}
        self._examples: dict[Any, float] = {}
        self._last: tuple[list[float], bool] = [], True

    def has_floats(self) -> bool:
        return bool(self._symbols)

    def hold_for(self, leaves: Sequence[Any]) -> bool:
        values = [leaves[index] for index in self._symbols.values()] if self._outcomes else []
        if values != self._last[0]:
            given = dict(zip(self._symbols, values, strict=True))
            self._last = values, all(_evaluated(test, given) == outcome for test, outcome in self._outcomes.items())
        return self._last[1]

    @contextlib.contextmanager
    def recording(self, traced: dict[int, torch.SymFloat], example: Sequence[Any]) -> Iterator[None]:
        """Records conditions during a trace. Each `traced` float stands for the example's leaf with the same index."""
        self._symbols = {_torch_private.expression_of(value): index for index, value in traced.items()}
        self._examples = {symbol: example[index] for symbol, index in self._symbols.items()}
        with _torch_private.deciding(next(iter(traced.values())), self._decide) if traced else contextlib.nullcontext():
            yield

    def are_same(self, a: Any, b: Any) -> bool:
        """Whether two floats, traced or not, differ by no more than rounding, as `x * y / y` and `x` do."""
        values = []
        for number in (a, b):
            if isinstance(number, torch.SymFloat):
                # Compare at arbitrary irrational values, where two expressions agree only if they are the same
                # function.
                expression = _torch_private.expression_of(number)
                own = expression.free_symbols & self._symbols.keys()
                number = _evaluated(expression, {symbol: math.log(self._symbols[symbol] + 3) for symbol in own})
            values.append(math.nan if number is None else float(number))
        return math.isclose(*values, rel_tol=1e-14)

    def _decide(self, expression: Any) -> Any:
        if not expression.free_symbols or not expression.free_symbols <= self._symbols.keys():
            return None
        if (outcome := _evaluated(expression, self._examples)) is not None:
            self._outcomes[expression] = outcome
        return outcome


def is_instance(value: Any, classes: Any) -> bool:
    """Replaces `isinstance` in the model's code, so that a traced float passes for a float."""
    return builtins.isinstance(0.0 if type(value) is torch.SymFloat else value, classes)


def _evaluated(expression: Any, values: dict[Any, Any]) -> Any:
    """Returns None if the expression is undefined at these values, or has other symbols left."""
    import sympy

    try:
        own = {symbol: sympy.Float(values[symbol]) for symbol in expression.free_symbols & values.keys()}
        result = expression.xreplace(own)
    except (ArithmeticError, AssertionError, TypeError, ValueError):
        return None
    return None if result.free_symbols else result
