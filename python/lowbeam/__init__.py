"""Compiles PyTorch inference models once for all sizes: for its own engine, or to ONNX, MLIR or Core ATen.

Importing lowbeam does not import torch, and files run without it.
"""

from lowbeam._api import compile, decompose, export, load, optimize, register_decomposition
from lowbeam._engine import Engine
from lowbeam._native import Error, __version__

__all__ = [
    "Engine",
    "Error",
    "__version__",
    "compile",
    "decompose",
    "export",
    "load",
    "optimize",
    "register_decomposition",
]
