"""Runs a Swin transformer, with random weights, through `torch.compile`. Only the backend's name mentions lowbeam."""

from __future__ import annotations

import sys

import timm
import torch

TOLERANCE = 1e-4


@torch.no_grad()
def compare(model: torch.nn.Module, resolution: int) -> bool:
    options = {"enabled_precisions": {torch.float16, torch.float32}, "require_full_compilation": True}
    compiled = torch.compile(model.eval(), backend="lowbeam", dynamic=False, options=options)  # type: ignore[arg-type]
    images = torch.randn(2, 3, resolution, resolution)
    difference = float((compiled(images) - model(images)).abs().max())
    print(f"The logits are within {difference:.1e} of PyTorch's")
    return difference <= TOLERANCE


if __name__ == "__main__":
    sys.exit(int(not compare(timm.create_model("swin_tiny_patch4_window7_224"), 224)))
