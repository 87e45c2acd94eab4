"""Measures the latency that `optimize` and `torch.compile` add to an engine, and the gain in `generate`.

It downloads pretrained models.
"""

from __future__ import annotations

import copy
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import lowbeam
import torch
import transformers
import workloads
from processes import memory_of
from timing import InterleavedTimings, time_call

ROUNDS = 15
TOKENS = 64
SHARED_SECONDS = 5
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def compare_entry_points(name: str, size: str) -> None:
    workload = workloads.WORKLOADS[name]()
    model, call = workload.model.eval(), workload.calls[size]
    runners: dict[str, Any] = {
        "compile": lowbeam.compile(model, kwargs=call),
        "torch.compile": torch.compile(model, backend="lowbeam"),
        "optimize": lowbeam.optimize(model),
        # Like those of a mapped checkpoint, shared weights cannot be sealed.
        "optimize, unsealed": lowbeam.optimize(copy.deepcopy(model).share_memory()),
    }
    timings = InterleavedTimings(
        {name: partial(time_call, partial(run, **call)) for name, run in runners.items()}, ROUNDS
    )
    ratios = ", ".join(f"{way} {timings.ratio(way, 'compile'):.3f}" for way in list(runners)[1:])
    print(f"{name} at {size}, over lowbeam.compile's {1e3 * timings.seconds('compile'):.1f} ms: {ratios}")


def calls_per_second(start: Any, results: Any) -> None:
    torch.set_grad_enabled(False)
    layers = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(24)]).eval()
    call = partial(lowbeam.optimize(layers), torch.randn(32, 256))
    call()
    start.wait()
    count, end = 0, time.perf_counter() + SHARED_SECONDS
    while time.perf_counter() < end:
        call()
        count += 1
    results.put(count / SHARED_SECONDS)


def compare_processes() -> None:
    context = multiprocessing.get_context("spawn")
    for count in 1, 2:
        start, results = context.Barrier(count), context.Queue()
        workers = [context.Process(target=calls_per_second, args=(start, results)) for _ in range(count)]
        for worker in workers:
            worker.start()
        print(f"{count} at once on the same cores: {sum(results.get() for _ in workers):.0f} calls a second in all")
        for worker in workers:
            worker.join()


def compare_generation(name: str, dtype: torch.dtype) -> None:
    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The keeper opened the door and", return_tensors="pt")
    settings = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False, "pad_token_id": 0}
    optimized = lowbeam.optimize(model)

    def seconds(generator: Any) -> float:
        start = time.perf_counter()
        generator.generate(**prompt, **settings)
        return time.perf_counter() - start

    expected, before = model.generate(**prompt, **settings), memory_of("self")["VmRSS"]
    first = seconds(optimized)
    added, weights = memory_of("self")["VmRSS"] - before, sum(weight.nbytes for weight in model.parameters())
    # In half precision, rounding alone changes which token wins.
    assert dtype != torch.float32 or torch.equal(optimized.generate(**prompt, **settings), expected)
    timings = InterleavedTimings(
        {"lowbeam": partial(seconds, optimized), "eager": partial(seconds, model)}, ROUNDS // 3
    )
    ours, eager = (TOKENS / timings.seconds(side) for side in ("lowbeam", "eager"))
    print(
        f"{name} in {dtype}: {ours:.0f} tokens a second, eager {eager:.0f}, {timings.ratio('eager', 'lowbeam'):.2f}x; "
        f"{optimized.compile_count} compiles in a first call of {first:.0f} s; "
        f"{added / 1e6:.0f} MB more than eager, which is {added / weights:.2f}x the weights",
        flush=True,
    )


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for name, size in ("DistilBERT", "1x16"), ("DistilBERT", "1x128"), ("ResNet-50", "1x224x224"):
        compare_entry_points(name, size)
    compare_processes()
    for case in ("openai-community/gpt2", torch.float32), (SMOLLM, torch.float32), (SMOLLM, torch.bfloat16):
        # Each case gets a fresh process, so that earlier exports do not affect its memory figure.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(compare_generation, *case).result()


if __name__ == "__main__":
    main()
