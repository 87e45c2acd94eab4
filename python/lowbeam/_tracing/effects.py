"""Side effects of a model's Python code, which a graph cannot reproduce."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from lowbeam._native import Error


class EffectKind(enum.Enum):
    CHANGES_STATE = enum.auto()
    """An attribute, a global or other Python state changes. It may be a cache that only the first call fills."""
    CHANGES_ARGUMENTS = enum.auto()
    CALLS_RANDOM = enum.auto()
    """A function of Python's `random` module is called."""
    OTHER = enum.auto()


@dataclass(frozen=True)
class Effect:
    description: str
    """Completes the sentence "the model ..."."""
    kind: EffectKind = EffectKind.OTHER

    def __str__(self) -> str:
        return self.description


class SideEffect(Error):
    """Raised when an effect aborts a trace."""

    def __init__(self, effect: Effect) -> None:
        super().__init__(str(effect))
        self.effect = effect


def not_exportable(description: str) -> Error:
    """The error for a model that must be exported whole. `description` completes the sentence "the model ..."."""
    return Error(
        f"the model {description}, which an exported program cannot; keep any state in a buffer of a fixed shape and "
        "write to that with copy_, or use lowbeam.optimize"
    )
