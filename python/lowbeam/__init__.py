"""Compiles PyTorch inference models once for all sizes, and runs them on its own engine.

Importing lowbeam does not import torch, and files run without it.
"""

from lowbeam._compile import compile, load
from lowbeam._engine import Engine
from lowbeam._native import Error, __version__

__all__ = ["Engine", "Error", "__version__", "compile", "load"]
