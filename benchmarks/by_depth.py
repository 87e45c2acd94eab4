"""Checks that compile time scales with the graph: from a .pt2 file to the first result, at 12 layers and at 120.

The layers are small, so that the size of the graph dominates rather than the weights.
"""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from processes import COMMAND, Cost, measure
from torch.export import Dim, ExportedProgram
from workloads import FirstOutput

ROUNDS = 7


def on_tokens(net: Any) -> ExportedProgram:
    inputs = {"input_ids": torch.randint(100, (2, 8)), "attention_mask": torch.ones(2, 8).long()}
    sizes = {name: {0: Dim.DYNAMIC, 1: Dim.DYNAMIC} for name in inputs}
    return torch.export.export(FirstOutput(net).eval(), (inputs,), dynamic_shapes=(sizes,))


def small_config(layers: int) -> dict[str, int]:
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 100}
    return sizes | {"num_hidden_layers": layers}


def bert(layers: int) -> ExportedProgram:
    return on_tokens(transformers.BertModel(transformers.BertConfig(**small_config(layers))))


def llama(layers: int) -> ExportedProgram:
    config = transformers.LlamaConfig(num_key_value_heads=2, use_cache=False, **small_config(layers))
    return on_tokens(transformers.LlamaModel(config))


def flux(layers: int) -> ExportedProgram:
    sizes = {"attention_head_dim": 16, "num_attention_heads": 2, "joint_attention_dim": 32, "pooled_projection_dim": 32}
    net = diffusers.FluxTransformer2DModel(
        num_layers=layers // 3, num_single_layers=layers - layers // 3, axes_dims_rope=(4, 6, 6), **sizes
    )
    shapes = [(1, 16, 64), (1, 4, 32), (1, 32), (1,), (16, 3), (4, 3)]
    return torch.export.export(net.eval(), tuple(torch.rand(shape) for shape in shapes), {"return_dict": False})


def best_cost(*command: object) -> Cost:
    costs = [measure(COMMAND, *command) for _ in range(ROUNDS)]
    return Cost(
        min(cost.seconds for cost in costs), costs[0].anonymous_bytes, max(cost.resident_bytes for cost in costs)
    )


def compare(model: Callable[[int], ExportedProgram], folder: Path) -> None:
    files = [folder / f"{model.__name__}{layers}.pt2" for layers in (12, 120)]
    for layers, file in zip((12, 120), files, strict=True):
        torch.export.save(model(layers), file)
    for verb, output in [("run", "out.npz"), ("compile", "m.onnx"), ("compile", "m.mlir")]:
        small, large = (best_cost(verb, file, "-o", folder / output) for file in files)
        print(
            f"{model.__name__}, {verb} to {output}: {small.seconds:.3f} to {large.seconds:.3f} s, "
            f"{large.seconds / small.seconds:.1f}x; {small.resident_bytes / 1e6:.0f} to "
            f"{large.resident_bytes / 1e6:.0f} MB, {large.resident_bytes / small.resident_bytes:.1f}x",
            flush=True,
        )


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for model in (bert, llama, flux):
            compare(model, Path(folder))


if __name__ == "__main__":
    main()
