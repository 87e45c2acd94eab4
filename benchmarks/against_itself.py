"""Compares the engine with itself across forms of a model, dtypes and thread counts, and times a tiny call."""

from __future__ import annotations

import gc
import warnings
from collections.abc import Callable
from functools import partial

import lowbeam
import torch
import workloads
from processes import memory_of
from timing import InterleavedTimings, time_call
from torch import nn
from workloads import WORKLOADS, Workload

ROUNDS = 15


def timer_for(engine: lowbeam.Engine, workload: Workload) -> Callable[[], float]:
    return partial(time_call, partial(engine, **next(iter(workload.calls.values()))))


def compare_forms(model: str, written_out: Callable[[str], Workload] | None) -> None:
    torch.manual_seed(0)
    workload = WORKLOADS[model]()
    program = workload.export()
    forms = {"plain": program, "decomposed": program.run_decompositions()}
    if written_out:
        forms["attention written out"] = written_out("eager").export()
    timings = InterleavedTimings(
        {name: timer_for(lowbeam.compile(form), workload) for name, form in forms.items()}, ROUNDS
    )
    for name in list(forms)[1:]:
        print(f"{model}, {name}: {timings.ratio(name, 'plain'):.2f} of the plain form's time", flush=True)


def resident_bytes() -> int:
    gc.collect()
    return memory_of("self")["VmRSS"]


def compare_dtypes() -> None:
    timers, memory = {}, {}
    for name, dtype in [("float32", torch.float32), ("bfloat16", torch.bfloat16)]:
        workload = workloads.flux(dtype)
        program = workload.export()
        before = resident_bytes()
        timers[name] = timer_for(lowbeam.compile(program), workload)
        timers[name]()
        memory[name] = resident_bytes() - before
    ratio = InterleavedTimings(timers, ROUNDS).ratio("bfloat16", "float32")
    print(
        f"FLUX in bfloat16: {ratio:.2f} of float32's time, {memory['bfloat16'] / memory['float32']:.2f} of its memory"
    )


def compare_threads() -> None:
    workload = workloads.distilbert()
    program = workload.export()
    timers = {str(threads): timer_for(lowbeam.compile(program, threads=threads), workload) for threads in (1, 2)}
    print(f"DistilBERT: two threads are {InterleavedTimings(timers, ROUNDS).ratio('1', '2'):.2f} times as fast as one")


def time_a_small_call() -> None:
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
    x = torch.randn(1, 64)
    engine = lowbeam.compile(torch.export.export(model, (x,)))
    timings = InterleavedTimings(
        {"lowbeam": partial(time_call, lambda: engine(x)), "eager": partial(time_call, lambda: model(x))}, ROUNDS
    )
    ours, eager = (1e6 * timings.seconds(name) for name in ("lowbeam", "eager"))
    print(f"Three layers of width 64: {ours:.1f} µs a call, eager {eager:.1f}")


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    time_a_small_call()
    compare_threads()
    compare_dtypes()
    compare_forms("DistilBERT", workloads.distilbert)
    compare_forms("Whisper-tiny encoder", workloads.whisper)
    compare_forms("SmolLM2-135M", workloads.smollm)
    for model in ("FLUX, two blocks", "Swin-T", "ResNet-50"):
        compare_forms(model, None)


if __name__ == "__main__":
    main()
