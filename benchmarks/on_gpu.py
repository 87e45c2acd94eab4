"""Times the CUDA engine beside eager PyTorch and `torch.compile(mode="max-autotune")`, in bfloat16.

Autotuning takes minutes, so each row has its own process and they tune in parallel. They are timed one after another.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import lowbeam
import torch
import workloads
from timing import InterleavedTimings
from torch.utils._pytree import tree_map_only
from workloads import Workload

ROUNDS = 7
CALLS_PER_ROUND = 30
ROWS: dict[str, Callable[[], Workload]] = {
    "FLUX, two blocks, 4096 + 512 tokens": partial(workloads.flux, torch.bfloat16, 4096, 512),
    "Swin-T, batch 64": partial(workloads.on_images, "swin_tiny_patch4_window7_224", 64),
    "DistilBERT, 1x128": lambda: on_sentences(1),
    "DistilBERT, 64x128": lambda: on_sentences(64),
}
runners_of_this_process: dict[str, Callable[[], Any]] = {}


def on_sentences(batch: int) -> Workload:
    workload = workloads.distilbert()
    workload.calls = {"example": workloads.sentences(2, 16), "timed": workloads.sentences(batch, 128)}
    return workload


def first_result(model: Any, call: dict[str, Any]) -> tuple[float, lowbeam.Engine]:
    """The seconds include cuDNN's own compiling, which happens in the first call."""
    start = time.perf_counter()
    engine = lowbeam.compile(model, device="cuda")
    engine(**call)
    torch.cuda.synchronize()
    return time.perf_counter() - start, engine


def load(row: str, cache: str) -> tuple[Workload, dict[str, Any], torch.export.ExportedProgram]:
    os.environ["LOWBEAM_CACHE"] = cache
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    workload = ROWS[row]()
    workload.model.to("cuda", torch.bfloat16)
    workload.calls = tree_map_only(
        torch.Tensor, lambda x: x.to("cuda", torch.bfloat16 if x.is_floating_point() else None), workload.calls
    )
    call = list(workload.calls.values())[-1]
    workload.model.eval()(**call)  # loads the libraries, which every contender needs
    return workload, call, workload.export()


def prepare_ours(row: str, cache: str) -> float:
    workload, call, program = load(row, cache)
    seconds, engine = first_result(program, call)
    runners_of_this_process.update(lowbeam=partial(engine, **call), eager=partial(workload.model, **call))
    actual, expected = engine(**call).float(), workload.model(**call).float()
    error = float((actual - expected).norm() / expected.norm())
    if not error < 0.05:
        raise AssertionError(f"lowbeam's result is off by {error:.1%}")
    return seconds


def compile_again(row: str, cache: str) -> float:
    _, call, program = load(row, cache)
    return first_result(program, call)[0]


def prepare_inductor() -> None:
    eager: Any = runners_of_this_process["eager"]
    run = partial(torch.compile(eager.func, mode="max-autotune", dynamic=False), **eager.keywords)
    for _ in range(3):
        run()
    runners_of_this_process["inductor"] = run


def time_call(run: Callable[[], Any]) -> float:
    """The mean time of a call. Calls are queued without synchronizing in between, as they are in a pipeline."""
    for _ in range(3):
        run()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS_PER_ROUND):
        run()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / CALLS_PER_ROUND


def timed_cells() -> list[str]:
    timings = InterleavedTimings(
        {name: partial(time_call, run) for name, run in runners_of_this_process.items()}, ROUNDS
    )
    return [f"{1e3 * timings.seconds('lowbeam'):.3f} ms"] + [
        f"{1e3 * timings.seconds(name):.3f} ms, {timings.ratio(name, 'lowbeam'):.2f}x"
        if name in runners_of_this_process
        else "not compiled"
        for name in ("eager", "inductor")
    ]


def new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def print_table(workers: dict[str, ProcessPoolExecutor], compiling: dict[str, str]) -> None:
    print("\n| Model | lowbeam | Eager | torch.compile | Compile, cold / warm |\n|---|--:|--:|--:|--:|")
    for row, worker in workers.items():
        print("|", " | ".join([row, *worker.submit(timed_cells).result(), compiling[row]]), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[""], help="parts of the names of the rows to time")
    parts = parser.parse_args().models
    workers = {row: new_worker() for row in ROWS if any(part in row for part in parts)}
    with tempfile.TemporaryDirectory() as folder:
        caches = {row: str(Path(folder, str(number))) for number, row in enumerate(workers)}
        cold = {row: worker.submit(prepare_ours, row, caches[row]) for row, worker in workers.items()}
        for row, error in [(row, preparing.exception()) for row, preparing in cold.items()]:
            if error:
                print(f"lowbeam fails on {row}: {error!r}")
                del workers[row]
        warm = {row: new_worker().submit(compile_again, row, caches[row]) for row in workers}
        compiling = {row: f"{cold[row].result():.2f} s / {warm[row].result():.2f} s" for row in workers}
        print_table(workers, compiling)  # so that there is something to show if autotuning runs out of time
        for row, tuning in [(row, worker.submit(prepare_inductor)) for row, worker in workers.items()]:
            if error := tuning.exception():
                print(f"torch.compile fails on {row}: {' '.join(str(error).split())[:200]}")
        print_table(workers, compiling)
    return int(len(workers) < len(cold))


if __name__ == "__main__":
    sys.exit(main())
