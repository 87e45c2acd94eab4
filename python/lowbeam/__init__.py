"""Compiles PyTorch inference models once for all sizes: for its own engine, or to ONNX, MLIR or Core ATen.

Importing lowbeam does not import torch, and files run without it.
"""

from lowbeam._api import compile, decompose, export, load, optimize, register_decomposition
from lowbeam._checking.inspection import Inspection
from lowbeam._checking.report import CheckReport
from lowbeam._diagnosis import check, inspect
from lowbeam._engine import Engine
from lowbeam._native import Error, __version__
from lowbeam._progress import FallbackWarning
from lowbeam._spellings import Input

__all__ = [
    "CheckReport",
    "Engine",
    "Error",
    "FallbackWarning",
    "Input",
    "Inspection",
    "__version__",
    "check",
    "compile",
    "decompose",
    "export",
    "inspect",
    "load",
    "optimize",
    "register_decomposition",
]
