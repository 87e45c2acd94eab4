from __future__ import annotations

import json
import os
from typing import Any

from lowbeam import _native


class Inspection:
    """What `lowbeam.inspect` found. It prints as tables; each attribute is a field of `lowbeam inspect --json`."""

    def __init__(self, native: _native.Inspection, title: str, inputs: _native.InputFiles) -> None:
        self._native, self._title, self._input_files = native, title, inputs
        fields = json.loads(native.json())
        self.target: str = fields["target"]
        self.obstacles: list[dict[str, Any]] = fields["obstacles"]
        self.inputs: list[dict[str, Any]] = fields["inputs"]
        self.outputs: list[dict[str, Any]] = fields["outputs"]
        self.sizes: list[dict[str, Any]] = fields["sizes"]
        self.relations: list[dict[str, Any]] = fields["relations"]
        self.flops: str | None = fields["flops"]
        self.peak_bytes: str | None = fields["peak_bytes"]
        self.layers: list[dict[str, Any]] = fields["layers"]
        self.weights: list[dict[str, Any]] = fields["weights"]

    @property
    def passed(self) -> bool:
        """Whether nothing stands in the way of the target."""
        return not self.obstacles

    def json(self) -> str:
        return self._native.json()

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that shows the model, and works offline."""
        self._native.save_html(os.fsencode(path), self._title, self._input_files)

    def __repr__(self) -> str:
        return self._native.text().rstrip()
