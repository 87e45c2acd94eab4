"""Times the CUDA engine beside eager PyTorch and `torch.compile(mode="max-autotune")`, in bfloat16.

Autotuning takes minutes, so each row has its own process and they tune in parallel. They are timed one after another.
"""

from __future__ import annotations

import argparse
import copy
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
import transformers
import workloads
from timing import InterleavedTimings
from torch.utils._pytree import tree_map_only
from workloads import Workload

ROUNDS = 5
SECONDS_PER_ROUND = 0.1
Runner = Callable[[], Any]


class Forward:
    """One call of a model. lowbeam compiles it for all the sizes that the workload allows, and its peers for these."""

    results_per_call = 1

    def __init__(self, workload: Workload) -> None:
        self.model = workload.model.to("cuda", torch.bfloat16).eval()
        workload.calls = tree_map_only(
            torch.Tensor, lambda x: x.to("cuda", torch.bfloat16 if x.is_floating_point() else None), workload.calls
        )
        self._call = list(workload.calls.values())[-1]
        self._program = workload.export()

    def compiled(self) -> Runner:
        return partial(lowbeam.compile(self._program, device="cuda"), **self._call)

    def through(self, model: Any) -> Runner:
        return partial(model, **self._call)

    def error_of(self, result: Any) -> float:
        expected = self.model(**self._call).float()
        return float((result.float() - expected).norm() / expected.norm())


class Decoding:
    """Greedy decoding, with each token read by the host. The peers get a static cache and a loop that does no more."""

    results_per_call = 128

    def __init__(self, prompts: int) -> None:
        self.model = workloads.smollm_network().to("cuda", torch.bfloat16).eval()
        self.model.generation_config.eos_token_id = None
        self._prompts = torch.randint(3, 1000, (prompts, 1), device="cuda")
        self._folder = tempfile.TemporaryDirectory()
        lowbeam.compile_generator(self.model).save(Path(self._folder.name, "decoder.lbe"))

    def compiled(self) -> Runner:
        generator = lowbeam.load_generator(Path(self._folder.name, "decoder.lbe"), device="cuda")
        prompts = self._prompts.tolist()
        return lambda: [each.tokens for each in generator.generate(prompts, max_new_tokens=self.results_per_call)]

    def through(self, model: Any) -> Runner:
        cache = transformers.StaticCache(self.model.config, max_cache_len=self.results_per_call)
        self.model(self._prompts, past_key_values=cache)  # allocates it

        def run() -> Any:
            cache.reset()
            token, steps = self._prompts, []
            for _ in range(self.results_per_call):
                token = model(token, past_key_values=cache).logits.argmax(-1)
                steps.append(token.flatten().tolist())
            return list(zip(*steps, strict=True))

        return run

    def error_of(self, result: Any) -> float:
        """How far the chosen tokens' logits are below the best, as rounding may break a tie the other way."""
        tokens = torch.cat([self._prompts, torch.tensor(result, device="cuda")], 1)
        logits = self.model(tokens[:, :-1]).logits.float()
        best = logits.max(-1, keepdim=True).values
        return float((best - logits.gather(-1, tokens[:, 1:, None])).norm() / best.norm())


def on_sentences(batch: int) -> Forward:
    workload = workloads.distilbert()
    workload.calls = {"example": workloads.sentences(2, 16), "timed": workloads.sentences(batch, 128)}
    return Forward(workload)


ROWS: dict[str, Callable[[], Forward | Decoding]] = {
    "FLUX, two blocks, 4096 + 512 tokens": lambda: Forward(workloads.flux(torch.bfloat16, 4096, 512)),
    "Swin-T, batch 64": lambda: Forward(workloads.on_images("swin_tiny_patch4_window7_224", 64)),
    "DistilBERT, 1x128": partial(on_sentences, 1),
    "DistilBERT, 64x128": partial(on_sentences, 64),
    "SmolLM2-135M, a token": partial(Decoding, 1),
}


class Contest:
    """The contenders of the one row that a process has."""

    row: Forward | Decoding
    runners: dict[str, Runner]

    @classmethod
    def load(cls, name: str) -> None:
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        cls.row = ROWS[name]()
        cls.runners = {"eager": cls.row.through(cls.row.model)}
        cls.runners["eager"]()  # loads the libraries, which every contender needs

    @classmethod
    def first_result(cls, cache: str) -> float:
        """The seconds from the exported model to its first result, which include cuDNN's own compiling."""
        os.environ["LOWBEAM_CACHE"] = cache
        start = time.perf_counter()
        result = (run := cls.row.compiled())()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        cls._enter("compile", run, result)
        return seconds

    @classmethod
    def add(cls, name: str) -> None:
        wrap = lowbeam.optimize if name == "optimize" else partial(torch.compile, mode="max-autotune", dynamic=False)
        run = cls.row.through(wrap(copy.deepcopy(cls.row.model)))
        for _ in range(2):
            run()
        cls._enter(name, run, run())

    @classmethod
    def _enter(cls, name: str, run: Runner, result: Any) -> None:
        if not (error := cls.row.error_of(result)) < 0.05:
            raise AssertionError(f"the result is off by {error:.1%}")
        cls.runners[name] = run

    @classmethod
    def timed_cells(cls) -> list[str]:
        timings = InterleavedTimings({name: partial(time_call, run) for name, run in cls.runners.items()}, ROUNDS)

        def cell(name: str) -> str:
            if name not in cls.runners:
                return "failed"
            ratio = f", {timings.ratio('torch.compile', name):.2f}x" if "torch.compile" in cls.runners else ""
            return f"{1e3 * timings.seconds(name) / cls.row.results_per_call:.3f} ms{ratio}"

        return [cell(name) for name in ("compile", "optimize", "eager", "torch.compile")]


def time_call(run: Runner) -> float:
    """The mean time of a call. Calls are queued without synchronizing in between, as they are in a pipeline."""

    def mean_of(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    first = mean_of(1)
    return mean_of(int(SECONDS_PER_ROUND / first)) if first < SECONDS_PER_ROUND / 2 else first


def on_all(workers: dict[str, ProcessPoolExecutor], what: str, work: Callable[[str], Any]) -> dict[str, Any]:
    """`work` submits a row's task. A row for which that fails has no result."""
    results = {}
    for row, future in [(row, work(row)) for row in workers]:
        if error := future.exception():
            print(f"{what} fails on {row}: {' '.join(repr(error).split())[:500]}", flush=True)
        else:
            results[row] = future.result()
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[""], help="parts of the names of the rows to time")
    parts = parser.parse_args().models
    spawn = multiprocessing.get_context("spawn")
    workers = {row: ProcessPoolExecutor(1, spawn) for row in ROWS if any(part in row for part in parts)}
    with tempfile.TemporaryDirectory() as folder:
        on_all(workers, "loading", lambda row: workers[row].submit(Contest.load, row))
        firsts = on_all(workers, "compile", lambda row: workers[row].submit(Contest.first_result, f"{folder}/{row}"))
        optimized = on_all(workers, "optimize", lambda row: workers[row].submit(Contest.add, "optimize"))
        on_all(workers, "torch.compile", lambda row: workers[row].submit(Contest.add, "torch.compile"))
        print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
        print("| Model | `compile` | `optimize` | Eager | `torch.compile` | First result |\n|---|--:|--:|--:|--:|--:|")
        for row, seconds in firsts.items():
            cells = [row, *workers[row].submit(Contest.timed_cells).result(), f"{seconds:.1f} s"]
            print("|", " | ".join(cells), "|", flush=True)
    return int(min(len(firsts), len(optimized)) < len(workers))


if __name__ == "__main__":
    sys.exit(main())
