"""Holds the exported program against the module, and the target against the program."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.export.graph_signature import OutputKind

from lowbeam import _native
from lowbeam._checking.export_faults import first_divergence
from lowbeam._checking.import_faults import find_import_fault
from lowbeam._checking.values import copied, difference, numbers_of
from lowbeam._runtime.arrays import as_array, on_host
from lowbeam._tracing.capture import Captured
from lowbeam._tracing.eagerly import weights_to_run
from lowbeam._tracing.failures import summary_of


def example_arrays(source: Captured) -> list[Any] | None:
    leaves = [_with_values(x) if torch.is_tensor(x) else x for x in source.example_leaves]
    convention = source.convention()
    if len(leaves) != len(convention.inputs):
        return None
    return [as_array(torch, name, kind, leaves[index], False) for index, name, kind in convention.graph_inputs]


def _with_values(tensor: torch.Tensor) -> Any:
    """One on the meta device has none. It gets random floats, or else ones, which are valid as ids and as a mask."""
    if not tensor.is_meta:
        return tensor if tensor.is_complex() else on_host(tensor)
    if tensor.is_floating_point() or tensor.is_complex():
        return torch.randn(tensor.shape, dtype=tensor.dtype, device="cpu", generator=torch.Generator().manual_seed(0))
    return torch.ones_like(tensor, device="cpu")


def _cause_of(error: Exception) -> str:
    """The traced module wraps what the model raises."""
    return summary_of(error.__context__ if isinstance(error, _native.Error) and error.__context__ else error)


class PyTorchReference:
    def __init__(self, source: Captured, checker: _native.Checker) -> None:
        self._source, self._checker = source, checker
        self._graph_inputs = source.convention().graph_inputs
        self.save_reproducer: Callable[[str], None] | None = None
        self.name = "eager PyTorch" if source.eager else "the exported program"

    def refusal_of_example(self) -> str | None:
        try:
            self._expected([copied(leaf) for leaf in self._source.example_leaves])
        except Exception as error:
            return _cause_of(error)
        return None

    def check(self, inputs: _native.Inputs) -> None:
        source, checker = self._source, self._checker
        with torch.no_grad():
            try:
                expected = self._expected(self._leaves(inputs))
            except Exception as error:
                checker.add_trial(inputs, "skipped", f"PyTorch refuses these inputs: {_cause_of(error)}")
                return
            if source.eager and self._is_exported_wrongly(inputs, expected):
                return
            if (wrong := checker.check_against(inputs, numbers_of(expected))) and not checker.report().findings:
                self._blame_import(inputs, wrong)

    def _leaves(self, inputs: _native.Inputs) -> list[Any]:
        """Fresh ones, since a model may write to them."""
        leaves = list(self._source.example_leaves)
        for (index, _, kind), tensor in zip(self._graph_inputs, inputs.tensors(), strict=False):
            if kind != "number":
                leaves[index] = (torch.view_as_complex(tensor) if kind == "complex" else tensor).to(
                    leaves[index].device
                )
        return leaves

    def _expected(self, leaves: list[Any]) -> list[Any]:
        with torch.no_grad():
            return (self._source.eager or self._run_program)(leaves)

    def _run_program(self, leaves: list[Any]) -> list[Any]:
        program = self._source.program
        outputs = program.graph_module(*weights_to_run(program), *leaves)
        pairs = zip(outputs, program.graph_signature.output_specs, strict=True)
        return [output for output, spec in pairs if spec.kind == OutputKind.USER_OUTPUT]

    def _is_exported_wrongly(self, inputs: _native.Inputs, expected: list[Any]) -> bool:
        source, checker = self._source, self._checker
        try:
            wrong = difference(self._run_program(self._leaves(inputs)), expected, checker.tolerance)
        except Exception as error:
            wrong = f"the program raises: {summary_of(error)}"
        if wrong is None:
            return False
        checker.add_trial(inputs, "differs", f"the program differs from the module: {wrong}")
        if not checker.report().findings:
            place = ["", "", ""]
            with contextlib.suppress(Exception):  # the fault stands, even if its place cannot be found
                place = first_divergence(source, lambda: self._leaves(inputs), checker.tolerance) or place
            remedy = "make the model do the same at every size, or use lowbeam.optimize, which compiles each path"
            tested = "".join(f"; it tests for size 1 at {line}" for line in source.size_one_lines[:1])
            checker.add_finding("export", place, f"the program does not do what the module does{tested}", remedy, 0)
        return True

    def _blame_import(self, inputs: _native.Inputs, wrong: str) -> None:
        fault = find_import_fault(self._source, self._leaves(inputs), self._checker.tolerance)
        if fault is None:
            error = f"each operator is right by itself, but not all together: {wrong}"
            self._checker.add_finding("import", ["", "", ""], error, "please report this, with the model", 0)
            return
        self._checker.add_finding("import", fault.place, fault.error, "please report this, with the reproducer", 1)
        self.save_reproducer = fault.save
