"""Times the CPU engine beside eager PyTorch on full-size float32 models with random weights.

A machine's speed drifts, so the two take turns, and the figure to trust is the median of each round's ratio.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import lowbeam
import timm
import torch
from diffusers import FluxTransformer2DModel
from torch.export import Dim
from torch.utils._pytree import tree_leaves
from transformers import DistilBertConfig, DistilBertForSequenceClassification

ROUNDS = 7
SECONDS_PER_TURN = 0.5

Call = dict[str, Any]
Workload = tuple[str, torch.nn.Module, list[Call], dict[str, Any] | None]


def workloads() -> Iterator[Workload]:
    ids = [torch.randint(30000, size) for size in [(8, 128), (1, 128), (1, 16)]]
    texts = [{"input_ids": tokens, "attention_mask": torch.ones_like(tokens)} for tokens in ids]
    axes = {0: Dim("batch", max=64), 1: Dim("length", max=512)}
    sizes = dict.fromkeys(texts[0], axes)
    yield "DistilBERT", DistilBertForSequenceClassification(DistilBertConfig()), texts, sizes

    step = {
        "hidden_states": torch.randn(1, 256, 64),
        "encoder_hidden_states": torch.randn(1, 64, 4096),
        "pooled_projections": torch.randn(1, 768),
        "timestep": torch.rand(1),
        "img_ids": torch.randint(16, (256, 3)).float(),
        "txt_ids": torch.zeros(64, 3),
        "return_dict": False,
    }
    yield "FLUX, two blocks", FluxTransformer2DModel(num_layers=1, num_single_layers=1), [step], None
    yield "Swin-T", timm.create_model("swin_tiny_patch4_window7_224"), [{"x": torch.randn(1, 3, 224, 224)}], None
    for name, family in [("ResNet-50", "resnet50"), ("MobileNetV3", "mobilenetv3_large_100")]:
        yield name, timm.create_model(family), [{"x": torch.randn(1, 3, 224, 224)}], None


def one_turn(call: Callable[[], Any]) -> float:
    time.sleep(0.25)  # lets the other side's threads stop spinning
    call()
    times: list[float] = []
    while sum(times) < SECONDS_PER_TURN:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print("| Model | Input | Compile | Eager | lowbeam | Speed-up |\n|---|---|--:|--:|--:|--:|")
    for name, model, calls, sizes in workloads():
        program = torch.export.export(model.eval(), (), calls[0], dynamic_shapes=sizes)
        start = time.perf_counter()
        engine = lowbeam.compile(program, threads=torch.get_num_threads())
        compiling = time.perf_counter() - start
        for call in calls:
            torch.testing.assert_close(tree_leaves(engine(**call)), tree_leaves(model(**call)), rtol=2e-4, atol=2e-4)
            rounds = [(one_turn(partial(model, **call)), one_turn(partial(engine, **call))) for _ in range(ROUNDS)]
            eager, compiled = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
            ratio = statistics.median(theirs / ours for theirs, ours in rounds)
            size = "x".join(map(str, next(iter(call.values())).shape))
            print(
                f"| {name} | {size} | {compiling:.2f} s | {eager:.1f} ms | {compiled:.1f} ms | {ratio:.2f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
