"""Times the CPU engine beside its peers, each in a process of its own. One that gives a wrong answer is not timed."""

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
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from contenders import CONTENDERS, Source
from timing import InterleavedTimings, time_call
from torch.utils._pytree import tree_leaves
from workloads import WORKLOADS

ROUNDS = 7
calls_of_this_process: dict[str, Callable[[], Any]] = {}


def prepare(model: str, contender: str, folder: Path) -> tuple[float, float, list[str]]:
    """Returns the seconds of `torch.export`, those from there to the first result less one call, and the labels."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    workload = WORKLOADS[model]()
    workload.model.eval()
    source = Source(workload, folder)
    example = next(iter(workload.calls.values()))
    start = time.perf_counter()
    run = CONTENDERS[contender](source)
    run(**example)
    warm = time.perf_counter()
    run(**example)
    seconds = (warm - start) - (time.perf_counter() - warm) - source.export_seconds + source.saved_seconds

    for label, call in workload.calls.items():
        for actual, expected in zip(tree_leaves(run(**call)), tree_leaves(workload.model(**call)), strict=True):
            typical = float(expected.square().mean().sqrt())
            torch.testing.assert_close(torch.as_tensor(actual), expected, rtol=2e-4, atol=2e-4 * typical)
        calls_of_this_process[label] = partial(run, **call)
    return source.export_seconds, seconds, list(workload.calls)


def time_prepared_call(label: str) -> float:
    return time_call(calls_of_this_process[label])


def time_in_worker(worker: ProcessPoolExecutor, label: str) -> float:
    return worker.submit(time_prepared_call, label).result()


def print_rows(model: str, contenders: list[str], stack: ExitStack) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    workers, exporting, compiling = {}, {}, {}
    for name in contenders:
        worker = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")))
        try:
            exporting[name], compiling[name], labels = worker.submit(prepare, model, name, folder).result()
            workers[name] = worker
        except Exception as error:
            if name == "lowbeam":
                raise
            print(f"{name} fails on {model}: {' '.join(str(error).split())[:200]}", file=sys.stderr)
            worker.shutdown()

    peers = [name for name in workers if name != "lowbeam"]
    quickest = min((compiling[name] for name in peers if name != "Eager"), default=float("nan"))
    for label in labels:
        timings = InterleavedTimings(
            {name: partial(time_in_worker, worker, label) for name, worker in workers.items()}, ROUNDS
        )
        cells = [f"{1e3 * timings.seconds(name):.1f}" if name in workers else "fails" for name in contenders]
        speedup = min(timings.ratio(name, "lowbeam") for name in peers)
        compile_times = f"{exporting['lowbeam']:.1f} | {compiling['lowbeam']:.2f} | {quickest:.0f}"
        print("|", " | ".join([model, label, *cells, f"{speedup:.2f}x", compile_times]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[""], help="parts of the names of the models to time")
    parser.add_argument(
        "--without", action="append", default=[], choices=list(CONTENDERS)[1:-1], help="a peer to leave out"
    )
    arguments = parser.parse_args()
    multiprocessing.set_forkserver_preload(["contenders", "transformers.modeling_utils"])  # importing takes seconds
    contenders = [name for name in CONTENDERS if name not in arguments.without]

    print("| Model | Input |", " | ".join(contenders), "| Speed-up | Export | Compile | Peer's compile |")
    print("|---|---|" + "--:|" * (len(contenders) + 4))
    for model in WORKLOADS:
        if any(part in model for part in arguments.models):
            with ExitStack() as stack:
                print_rows(model, contenders, stack)


if __name__ == "__main__":
    main()
