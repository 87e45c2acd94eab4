"""Saves, restores and suspends autocast on each device type that has it enabled."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TypeAlias

import torch

Settings: TypeAlias = tuple[tuple[str, torch.dtype], ...]


def settings() -> Settings:
    return tuple(
        [(kind, torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
    )


@contextlib.contextmanager
def region(kinds: Settings, *, enabled: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for kind, dtype in kinds:
            stack.enter_context(torch.autocast(kind, dtype, enabled))
        yield


def suspended() -> contextlib.AbstractContextManager[None]:
    return region(settings(), enabled=False)
