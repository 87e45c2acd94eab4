from __future__ import annotations

import os
from collections.abc import Callable

from lowbeam import _native
from lowbeam._native import Error


class CheckReport:
    """What `lowbeam.check` found. It prints as a table of the calls, and then the fault if there is one."""

    def __init__(self, native: _native.Report, save_program: Callable[[str], None] | None = None) -> None:
        self._native, self._save_program = native, save_program
        self.passed: bool = native.passed
        self.trials = native.trials
        """One for each call, with `sizes`, `outcome` and `detail`."""
        self.finding = next(iter(native.findings), None)
        """With `stage`, `operator`, `module`, `line`, `sizes`, `error`, `remedy` and `keep_float32`; or None."""
        self.loss = native.loss
        """What `quantize` loses, with `error`, `outputs`, `layers`, `keep_float32` and `error_if_kept`; or None."""

    def save_reproducer(self, path: str | os.PathLike[str]) -> None:
        """Writes a few operations that show the fault, with their inputs, for `check` or `lowbeam check` to take.

        A fault of the import gives a `.pt2` file, and a later one an engine file.
        """
        if self.finding and (model := self.finding.reproducer):
            model.save_with_example(os.fsencode(path))
        elif self._save_program:
            self._save_program(os.fsdecode(path))
        else:
            raise Error("there is a reproducer only for a fault of lowbeam's that a few operations show by themselves")

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return str(self._native).rstrip()
