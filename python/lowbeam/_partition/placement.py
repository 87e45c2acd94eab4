"""Which nodes of a program run in which engine, and which stay in PyTorch."""

from __future__ import annotations

import operator
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from torch import fx

from lowbeam import _torch_private
from lowbeam._native import Error
from lowbeam._options import Options
from lowbeam._partition import modules
from lowbeam._partition import nodes as kinds
from lowbeam._tracing.capture import Captured
from lowbeam._tracing.decompositions import decomposed, without_unknown_operators
from lowbeam._tracing.operators import all_nodes, is_named, operator_names
from lowbeam._tracing.pieces import Cutter, Piece

# Torch-TensorRT matches names against a decomposed graph, and lowbeam against one that still has these.
_BECOME = {
    "convolution": r"conv(_transpose)?\dd",
    "addmm": "linear",
    "mm": "linear|matmul",
    "bmm": "matmul",
    "_softmax": "softmax",
    "native_layer_norm": "layer_norm",
    "native_group_norm": "group_norm",
    "_native_batch_norm_legit_no_training": "batch_norm",
    "max_pool2d_with_indices": "max_pool2d",
}


@dataclass(frozen=True)
class Segment:
    """Nodes that run as one engine."""

    nodes: list[fx.Node]
    inputs: list[fx.Node]

    def piece(self, cutter: Cutter, outputs: list[fx.Node]) -> Piece:
        return cutter.piece(self.nodes, self.inputs, outputs)


@dataclass(frozen=True)
class Placement:
    source: Captured
    entry: list[fx.Node]
    """The nodes that run first, on the program's inputs: the whole program, or just its assertions on their sizes."""
    steps: list[fx.Node | Segment]
    """What runs after the entry. A node that is not in a segment runs in PyTorch."""
    reasons: dict[fx.Node, str]
    """Why each node runs in PyTorch. Views and size arithmetic are left out."""
    convention: str | None = None
    """For a program that is imported whole. The import knows on which inputs' strides its writes depend."""

    def engine_count(self) -> int:
        return (not self.steps) + sum(isinstance(step, Segment) for step in self.steps)

    def report(self) -> str:
        whole = [] if self.steps else self.entry
        inside = kinds.work_in([*whole, *(n for step in self.steps if isinstance(step, Segment) for n in step.nodes)])
        first_of: dict[tuple[Any, str], fx.Node] = {}
        for node, reason in self.reasons.items():
            first_of.setdefault((node.target, reason), node)
        counts = Counter((node.target, reason) for node, reason in self.reasons.items())
        lines = [
            f"{_counted(inside, 'operator')} in {_counted(self.engine_count(), 'engine')}, "
            f"and {len(self.reasons)} in PyTorch" + (":" if self.reasons else "")
        ]
        for (target, reason), node in first_of.items():
            more = f" and {_counted(counts[target, reason] - 1, 'more place')}" if counts[target, reason] > 1 else ""
            lines.append(f"  {target}{_line_of(node)}{more}: {reason}")
        return "\n".join(lines)


def place(source: Captured, options: Options) -> Placement:
    listed = operator_names(options.torch_executed_ops)
    if not any(_why_listed(node, listed, options) for node in all_nodes(source.program.graph_module)):
        try:
            source, model = source.imported()
            calls = _calls_of(source)
            if options.require_full_compilation or not 0 < kinds.work_in(calls) < options.min_block_size:
                return Placement(source, calls, [], {}, model.calling_convention)
        except Error:
            if options.require_full_compilation:
                raise
    program = without_unknown_operators(source.program, listed) or source.program
    # Once writes are functionalized, data flow is the only dependence between nodes.
    if any(_torch_private.writes(node.target) for node in all_nodes(program.graph_module)):
        program = decomposed(program, {})
    return _Placer(replace(source, program=program), listed, options).placement()


def all_in_pytorch(placement: Placement) -> Placement:
    checks = _checks_of(placement.source)
    return Placement(placement.source, checks, [n for n in _calls_of(placement.source) if n not in checks], {})


class _Placer:
    def __init__(self, source: Captured, listed: list[str], options: Options) -> None:
        self._source, self._cutter, self._weights = source, Cutter(source), source.weights()
        self._listed, self._options = listed, options
        self._order = {node: index for index, node in enumerate(source.program.graph.nodes)}
        self._first_with: dict[Any, fx.Node] = {}
        for node in source.program.graph.nodes:
            for symbol in kinds.symbols_of(node):
                self._first_with.setdefault(symbol, node)

    def placement(self) -> Placement:
        checks = _checks_of(self._source)
        skipped = set(checks)
        calls = [node for node in _calls_of(self._source) if node not in skipped and not kinds.is_size_arithmetic(node)]
        calls = [node for node in calls if "_assert_tensor_metadata" not in str(node.target)]
        reasons = {node: reason for node in calls if (reason := self._obstacle_at(node))}

        phases = self._phases(calls, reasons)
        steps: list[fx.Node | Segment] = []
        for phase in sorted(set(phases.values())):
            members = [node for node in calls if phases[node] == phase]
            if phase % 2 == 0 or (work := kinds.work_in(members)) == 0:
                steps += members
                continue
            segment = self._segment(members)
            too_small = (
                f"its segment has {work}, fewer than min_block_size" if work < self._options.min_block_size else None
            )
            if reason := too_small or self._obstacle_in(segment, members):
                reasons |= {node: reason for node in members if kinds.work_in([node])}
                steps += members
            else:
                steps.append(segment)
        return Placement(self._source, checks, steps, reasons)

    def _obstacle_at(self, node: fx.Node) -> str | None:
        if node.target is operator.getitem:
            return None
        if reason := _why_listed(node, self._listed, self._options):
            return reason
        if "as_strided" in str(node.target):
            return "it addresses memory, whose layout an engine's input does not show"
        members = [node, *(user for user in node.users if user.target is operator.getitem)]
        return self._obstacle_in(self._segment(members), members)

    def _obstacle_in(self, segment: Segment, members: list[fx.Node]) -> str | None:
        outputs = [n for n in members if n.users and not isinstance(kinds.example_of(n), tuple | list | None)]
        try:
            segment.piece(self._cutter, outputs).model(self._weights)
        except Error as error:
            first = str(error).splitlines()[:2][-1].strip()
            return re.sub(r"^(aten|higher_order|\w+)\.[\w.]+( \(.*?\))?( and \d+ more places?)?: ", "", first)
        return None

    def _phases(self, calls: list[fx.Node], reasons: dict[fx.Node, str]) -> dict[fx.Node, int]:
        """PyTorch has the even phases and engines the odd ones. Starting each node early makes them fewest."""
        placed = set(calls)
        phases: dict[fx.Node, int] = {}
        needs_inputs = set(self._cutter.user_inputs)
        for node in self._order:
            phase = max((phases[operand] for operand in node.all_input_nodes), default=0)
            if node in placed and node.target is not operator.getitem:
                phase += phase % 2 == (node in reasons)
            phases[node] = phase
            if node in reasons or not needs_inputs.isdisjoint(node.all_input_nodes):
                needs_inputs.add(node)
        # What depends on weights alone waits for the engine that uses it, which then computes it only once.
        for node in reversed(calls):
            if node not in needs_inputs and node.users and all(user in placed for user in node.users):
                first_use = min(phases[user] for user in node.users)
                phases[node] = first_use - (first_use % 2 == 0)
        for node in calls:
            if node.target is operator.getitem:
                phases[node] = phases[node.all_input_nodes[0]]
        return {node: phases[node] for node in calls}

    def _segment(self, members: list[fx.Node]) -> Segment:
        """Adds the size arithmetic that the members need, and an input for each symbol that none of them defines."""
        inside = set(members)
        inputs: set[fx.Node] = set()
        symbols: set[Any] = set()
        pending = list(members)
        while pending:
            node = pending.pop()
            sources = [self._first_with[symbol] for symbol in kinds.symbols_of(node) - symbols]
            symbols |= kinds.symbols_of(node)
            operands = node.all_input_nodes if node in inside else []
            for operand in (n for n in (*operands, *sources) if n not in inside and n not in inputs):
                if operand.op == "get_attr" or operand in self._cutter.weight_names:
                    continue
                if isinstance(kinds.example_of(operand), tuple | list):
                    pending += [user for user in operand.users if user not in inputs]
                    inputs |= set(operand.users)
                    continue
                if not kinds.is_size_query(operand):  # the importer takes a size from its record
                    (inside if kinds.is_size_arithmetic(operand) else inputs).add(operand)
                pending.append(operand)
        return Segment(sorted(inside, key=self._order.__getitem__), sorted(inputs, key=self._order.__getitem__))


def _calls_of(source: Captured) -> list[fx.Node]:
    return [node for node in source.program.graph.nodes if node.op == "call_function"]


def _checks_of(source: Captured) -> list[fx.Node]:
    """The assertions that depend on the inputs' sizes alone, with the arithmetic that leads to them."""
    known = set(source.program.graph.find_nodes(op="placeholder"))
    checks = []
    for node in _calls_of(source):
        is_about_sizes = kinds.is_size_arithmetic(node) or str(node.target).startswith("aten._assert_scalar")
        is_of_weight = kinds.is_size_query(node) and not kinds.symbols_of(node)
        if is_about_sizes and not is_of_weight and known.issuperset(node.all_input_nodes):
            known.add(node)
            checks.append(node)
    return checks


def _why_listed(node: fx.Node, operators: list[str], options: Options) -> str | None:
    """Says which option leaves the node, or any node in its subgraphs, to PyTorch, if one does."""
    if any(is_named(node.target, name) or _stands_for(str(node.target), name) for name in operators):
        return "torch_executed_ops lists it"
    if options.torch_executed_modules and node.op == "call_function":
        around = modules.modules_around(node) or [modules.ModuleName("", "")]
        if any(
            modules.is_listed(each._replace(path=around[-1].path), options.torch_executed_modules) for each in around
        ):
            return "torch_executed_modules lists its module"
    for operand in node.all_input_nodes if options.lists_for_pytorch() else ():
        body = getattr(node.graph.owning_module, str(operand.target), None) if operand.op == "get_attr" else None
        for inner in body.graph.nodes if isinstance(body, fx.GraphModule) else ():
            if reason := _why_listed(inner, operators, options):
                return reason
    return None


def _stands_for(target: str, name: str) -> bool:
    """Whether the target is the named operator's in-place form, or one that decomposes into it."""
    namespace, packet, *overload = name.split(".") if "." in name else ("", name)
    in_place = re.escape(".".join([namespace, f"{packet}_", *overload]))
    composite = rf"|aten\.({_BECOME[packet]})" if namespace == "aten" and packet in _BECOME else ""
    return re.match(rf"({in_place}{composite})(\.|$)", target) is not None


def _line_of(node: fx.Node) -> str:
    frames = re.findall(r'File "(.*?)", line (\d+)', node.meta.get("stack_trace") or "")
    lines = [f" ({path.rpartition('/')[2]}:{n})" for path, n in frames if "/torch/" not in path]
    return lines[-1] if lines else ""


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
