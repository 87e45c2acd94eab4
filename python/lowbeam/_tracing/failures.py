"""Turns a failure of `torch.export` into an error that gives the model's line and one remedy."""

from __future__ import annotations

import contextlib
import linecache
import logging
import os
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType

from lowbeam._native import Error
from lowbeam._progress import logger
from lowbeam._tracing.code import LIBRARY_PACKAGES

_MAX_SUMMARY_LENGTH = 300

# Each key lists fragments to look for in the type name or the message of PyTorch's exception.
_REMEDIES = {
    ("GuardOnDataDependent", "DataDependentOutput"): (
        "write the choice with torch.where or torch.cond, or use lowbeam.optimize, which runs that code in PyTorch"
    ),
    (".numpy()", "data pointer"): "compute this with torch operators, or outside the model",
    ("no fake impl", "register_fake"): "give the operator a definition with lowbeam.register_decomposition",
    ("Constraints violated",): "name the sizes with plain strings, and tracing will find their ranges and relations",
}
_DEFAULT_REMEDY = "check that the model runs on this example in eager PyTorch"


class BranchOnData(Error):
    """The model's Python code reads a tensor's values, so that no graph can stand for it."""


def explained(error: BaseException, remedy: str | None = None) -> Error:
    logger.debug("torch.export raised this:", exc_info=error)
    description = f"{type(error).__name__} {error}"
    known = next(
        (text for fragments, text in _REMEDIES.items() if any(fragment in description for fragment in fragments)), None
    )
    line = first_model_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    refused = refusal(summary_of(error), line, known or remedy or _DEFAULT_REMEDY)
    return BranchOnData(str(refused)) if "DataDependent" in description else refused


def refusal(cause: str, line: str | None, remedy: str) -> Error:
    where = f"\n  at {line}" if line else ""
    return Error(f"torch.export cannot capture the model: {cause}{where}\n  remedy: {remedy}")


def summary_of(error: BaseException) -> str:
    if "DataDependent" in type(error).__name__:
        return "what the code does next depends on a tensor's values"
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    summary = lines[1].removeprefix("- ") if lines[0].startswith("Constraints violated") and lines[1:] else lines[0]
    return summary if len(summary) <= _MAX_SUMMARY_LENGTH else summary[:_MAX_SUMMARY_LENGTH] + "..."


def is_model_code(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARY_PACKAGES


def first_model_line(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """Describes the first frame that runs the model's own code. `frames` go from the innermost outwards."""
    for frame, number in frames:
        if is_model_code(frame):
            path = frame.f_code.co_filename
            code = linecache.getline(path, number).strip()
            return f"{os.path.basename(path)}:{number}, in {frame.f_code.co_name}" + (f": {code}" if code else "")
    return None


@contextlib.contextmanager
def quiet_pytorch() -> Iterator[None]:
    """Silences the pages of advice and traceback that PyTorch logs before it raises."""
    names = (
        "torch._subclasses.fake_tensor",
        "torch.fx.experimental.symbolic_shapes",
        "torch.fx.experimental.recording",
    )
    loggers = [] if logger.isEnabledFor(logging.DEBUG) else [logging.getLogger(name) for name in names]

    def is_below_warning(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING

    for noisy in loggers:
        noisy.addFilter(is_below_warning)
    try:
        yield
    finally:
        for noisy in loggers:
            noisy.removeFilter(is_below_warning)
