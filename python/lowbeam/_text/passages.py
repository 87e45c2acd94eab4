"""The text that users give to calibrate with."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lowbeam._native import Error


def texts_in(given: Any) -> Iterator[Any]:
    """Yields the items, with each path replaced by the text of its file, or of each file in its folder."""
    for item in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
        yield from _read(Path(item)) if isinstance(item, os.PathLike) else [item]


def _read(path: Path) -> list[str]:
    try:
        files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
        return [file.read_text("utf-8-sig") for file in files]
    except (OSError, UnicodeError) as error:
        raise Error(f"calibration: cannot read {os.fspath(path)!r} as UTF-8 text: {error}") from error
