"""Compiles PyTorch inference models once for all sizes: for its own engine, or to ONNX, MLIR or Core ATen.

Importing lowbeam does not import torch, and files run without it.
"""

import importlib
from types import ModuleType

from lowbeam._api import compile, decompose, export, load, optimize, register_decomposition
from lowbeam._checking.inspection import Inspection
from lowbeam._checking.report import CheckReport
from lowbeam._diagnosis import check, inspect
from lowbeam._embedding.api import compile_embedder, load_embedder
from lowbeam._embedding.embedder import Embedder
from lowbeam._engine import Engine
from lowbeam._generation.api import compile_generator, load_generator
from lowbeam._generation.generator import Generation, Generator, Piece
from lowbeam._native import Error, __version__
from lowbeam._progress import FallbackWarning
from lowbeam._spellings import Input

__all__ = [
    "CheckReport",
    "Embedder",
    "Engine",
    "Error",
    "FallbackWarning",
    "Generation",
    "Generator",
    "Input",
    "Inspection",
    "Piece",
    "__version__",
    "check",
    "compile",
    "compile_embedder",
    "compile_generator",
    "decompose",
    "export",
    "inspect",
    "load",
    "load_embedder",
    "load_generator",
    "optimize",
    "register_decomposition",
]


def __getattr__(name: str) -> ModuleType:
    """`lowbeam.serve` needs an extra, so it is imported only when it is used."""
    if name != "serve":
        raise AttributeError(f"module 'lowbeam' has no attribute {name!r}")
    return importlib.import_module("lowbeam.serve")
