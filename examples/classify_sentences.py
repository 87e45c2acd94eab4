"""Exports a pretrained sentiment classifier once, and runs it on sentences of any length, beside PyTorch."""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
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


def main() -> int:
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()

    def tokenize(sentences: list[str]) -> dict[str, torch.Tensor]:
        return dict(tokenizer(sentences, padding=True, return_tensors="pt", return_token_type_ids=False))

    print(f"Exporting {MODEL} with dynamic batch and length")
    example = tokenize(SENTENCES)
    sizes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=512)}
    program = torch.export.export(model, (), example, dynamic_shapes=dict.fromkeys(example, sizes))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "distilbert.pt2")
        torch.export.save(program, path)
        start = time.perf_counter()
        engine = lowbeam.compile(path, threads=torch.get_num_threads())
        print(f"Compiled in {time.perf_counter() - start:.2f} s, for {engine.threads} threads\n")

    print(f"{'size':>6}  {'difference':>10}  {'PyTorch':>9}  {'lowbeam':>9}  labels")
    differences = []
    for batch in [*([sentence] for sentence in SENTENCES), SENTENCES]:
        inputs = tokenize(batch)
        logits = engine(**inputs).logits
        differences.append(float((logits - model(**inputs).logits).abs().max()))
        labels = " ".join(model.config.id2label[index] for index in logits.argmax(-1).tolist())
        eager, compiled = (milliseconds(partial(run, **inputs)) for run in (model, engine))
        size = "x".join(map(str, inputs["input_ids"].shape))
        text = batch[0][:50] if len(batch) == 1 else ""
        print(f"{size:>6}  {differences[-1]:10.1e}  {eager:6.1f} ms  {compiled:6.1f} ms  {labels}  {text}".rstrip())

    agrees = all(difference <= TOLERANCE for difference in differences)
    print(f"\nThe logits {'agree' if agrees else 'DO NOT agree'} with PyTorch's to {TOLERANCE:.0e}.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
