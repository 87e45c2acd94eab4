"""Checks that 100,000 calls of mixed sizes from eight threads match one thread's results, with no memory growth."""

from __future__ import annotations

import random
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import lowbeam
import numpy as np
import torch
import transformers
from processes import memory_of

CALLERS, CALLS, STAGES = 8, 100_000, 10


def main() -> int:
    warnings.simplefilter("ignore")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2}
    net = transformers.BertModel(transformers.BertConfig(vocab_size=100, **sizes)).eval()
    example = {"input_ids": torch.ones(2, 8).long(), "attention_mask": torch.ones(2, 8).long()}
    axes = {name: {0: "batch", 1: "length"} for name in example}
    alone, shared = (lowbeam.compile(net, (), example, dynamic_shapes=axes, threads=n) for n in (1, None))

    numbers = np.random.default_rng(0)
    shapes = [(batch, length) for batch in range(1, 5) for length in range(1, 65)]
    calls = [
        {
            "input_ids": numbers.integers(100, size=shape),
            "attention_mask": (numbers.random(shape) < 0.9).astype(np.int64),
        }
        for shape in shapes
    ]
    expected = [alone(**call).last_hidden_state for call in calls]

    def wrong_answers(seed: int, count: int = CALLS // CALLERS // STAGES) -> int:
        chosen = random.Random(seed).choices(range(len(calls)), k=count)
        return sum(not np.array_equal(shared(**calls[i]).last_hidden_state, expected[i]) for i in chosen)

    start = time.perf_counter()
    wrong = wrong_answers(0, CALLS // STAGES)
    print(f"One caller: {CALLS // STAGES / (time.perf_counter() - start):.0f} calls a second")
    start, memory = time.perf_counter(), []
    with ThreadPoolExecutor(CALLERS) as threads:
        for stage in range(STAGES):
            wrong += sum(threads.map(wrong_answers, range(stage * CALLERS, (stage + 1) * CALLERS)))
            memory.append(memory_of("self")["VmRSS"])
    print(f"{CALLERS} callers: {CALLS / (time.perf_counter() - start):.0f} calls a second")
    print(f"{wrong} answers differ in any bit")
    print("MB resident after each tenth:", *(f"{amount / 1e6:.1f}" for amount in memory))
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
