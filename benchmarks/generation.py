"""Tokens a second, the time to the first token, and memory, for SmolLM2. llama.cpp runs beside it if it is given."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lowbeam
from accuracy_texts import prose
from processes import measure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = {
    "float32": {},
    "bfloat16": {"precision": "bfloat16"},
    "int8": {"quantize": "int8"},
    "int4": {"quantize": "int4"},
}
THREADS, ROUNDS, NEW = len(os.sched_getaffinity(0)), 3, 64
FIRST_TOKEN = "import sys, lowbeam; lowbeam.load_generator(sys.argv[1]).generate('Hello', max_new_tokens=1)"


def speeds_of_lowbeam(path: Path) -> list[float]:
    generator = lowbeam.load_generator(path, no_prefix_reuse=True)
    tokens = generator.encode(prose())

    def seconds(count: int, length: int, new: int) -> float:
        prompts, start = [tokens[100 * i :][:length] for i in range(count)], time.perf_counter()
        generator.generate(prompts, max_new_tokens=new, min_new_tokens=new)
        return time.perf_counter() - start

    def decoding(context: int) -> float:
        stream = generator.stream(tokens[:context], max_new_tokens=NEW + 1, min_new_tokens=NEW + 1)
        times = [time.perf_counter() for _ in stream]
        return NEW / (times[-1] - times[0])

    seconds(1, 512, 1)
    return [
        512 / seconds(1, 512, 1),
        decoding(16),
        decoding(2048),
        8 * NEW / (seconds(8, 16, NEW + 1) - seconds(8, 16, 1)),
    ]


def speeds_of_llama(programs: Path, file: Path) -> list[float]:
    """Each is the better of its two attention kernels."""

    def call(program: str, *words: object) -> str:
        command = map(str, [programs / program, "-m", file, "-t", THREADS, *words])
        return subprocess.run(list(command), capture_output=True, text=True, check=True).stdout

    def bench(prompt: int, new: int, depth: int) -> float:
        rows = json.loads(
            call("llama-bench", "-r", 1, "-fa", "on,off", "-o", "json", "-p", prompt, "-n", new, "-d", depth)
        )
        return max(float(row["avg_ts"]) for row in rows)

    batched = call("llama-batched-bench", "-c", 2048, "-npp", 16, "-ntg", NEW, "-npl", 8, "--output-format", "jsonl")
    return [
        bench(512, 0, 0),
        bench(0, NEW, 16),
        bench(0, NEW, 2048),
        float(re.findall(r'"speed_tg": ([\d.]+)', batched)[0]),
    ]


def report(name: str, path: Path, peer: Callable[[], list[float]] | None) -> None:
    rounds = [(speeds_of_lowbeam(path), peer() if peer else []) for _ in range(ROUNDS)]
    ours, theirs = ([statistics.median(cell) for cell in zip(*side, strict=True)] for side in zip(*rounds, strict=True))
    cells = [
        f"{own:.0f}" + (f" ({theirs[i]:.0f}, {own / theirs[i]:.2f}x)" if theirs else "") for i, own in enumerate(ours)
    ]
    start = measure(sys.executable, "-c", FIRST_TOKEN, path)
    costs = f"{path.stat().st_size / 1e6:.0f} | {start.seconds:.2f} | {start.resident_bytes / 1e6:.0f}"
    print(f"| {name} | {' | '.join(cells)} | {costs} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, help="the folder of llama-bench and llama-batched-bench")
    parser.add_argument("--gguf", type=Path, nargs=len(FORMATS), help=f"the model's files for {', '.join(FORMATS)}")
    chosen = parser.parse_args()
    if bool(chosen.llama) != bool(chosen.gguf):
        parser.error("--llama and --gguf go together")
    print(
        "| Format | Prompt of 512 | Decoding | After 2,048 | 8 at once | File, MB | First token, s | Peak memory, MB |"
    )
    print("|---|" + "--:|" * 7)
    with tempfile.TemporaryDirectory() as folder:
        lowbeam.compile_generator(MODEL, precision="float32").save(source := Path(folder, "source.lbe"))
        for index, (name, options) in enumerate(FORMATS.items()):
            lowbeam.load_generator(source, **options).save(path := Path(folder, f"{name}.lbe"))
            report(name, path, partial(speeds_of_llama, chosen.llama, chosen.gguf[index]) if chosen.llama else None)


if __name__ == "__main__":
    main()
