"""Compiles a pretrained sentiment classifier once, and runs it on sentences of any length, beside PyTorch."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import lowbeam
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TOLERANCE = 1e-4
SENTENCES = [
    "Wonderful.",
    "I want those two hours back.",
    "The plot is thin, but the cast is so charming that I left the cinema smiling.",
    "It opens with a promising idea and a fine score, and then spends the rest of its considerable length explaining "
    "that idea again and again, to characters who seem as bored by it as the people in the seats around me were.",
]


def milliseconds(call: Callable[[], Any]) -> float:
    time.sleep(0.2)  # lets the other side's threads stop spinning
    times = []
    for _ in range(15):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


@torch.no_grad()
def compare(model: Any, batches: list[Mapping[str, torch.Tensor]]) -> bool:
    start = time.perf_counter()
    engine = lowbeam.compile(model, kwargs=batches[0], dynamic_shapes={0: "batch", 1: "length"})
    print(f"Exported and compiled in {time.perf_counter() - start:.1f} s\n")

    print(f"{'size':>6}  {'difference':>10}  {'PyTorch':>9}  {'lowbeam':>9}  labels")
    differences = []
    for inputs in batches:
        logits = engine(**inputs).logits
        differences.append(float((logits - model(**inputs).logits).abs().max()))
        labels = " ".join(model.config.id2label[index] for index in logits.argmax(-1).tolist())
        eager, compiled = (milliseconds(partial(run, **inputs)) for run in (model, engine))
        size = "x".join(map(str, inputs["input_ids"].shape))
        print(f"{size:>6}  {differences[-1]:10.1e}  {eager:6.1f} ms  {compiled:6.1f} ms  {labels}")

    agrees = all(difference <= TOLERANCE for difference in differences)
    print(f"\nThe logits {'agree' if agrees else 'DO NOT agree'} with PyTorch's to {TOLERANCE:.0e}.")
    return agrees


def main() -> int:
    tokenize = partial(AutoTokenizer.from_pretrained(MODEL), padding=True, return_tensors="pt")
    model = AutoModelForSequenceClassification.from_pretrained(MODEL)
    return int(not compare(model, [*map(tokenize, SENTENCES), tokenize(SENTENCES * 2)]))


if __name__ == "__main__":
    sys.exit(main())
