"""An embedder beside sentence-transformers' three back ends, on 2,000 sentences of mixed lengths.

Two of those need older libraries than lowbeam's tests, so give --peers the Python of an environment that has
sentence-transformers[onnx,openvino]. Without it, only the torch back end is timed.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from accuracy_texts import licences
from timing import InterleavedTimings

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "sentence-transformers/all-mpnet-base-v2"]


def sentences() -> list[str]:
    """From Python's reference and some licences. Code and tables are left out, as they make the peers pad more."""
    texts = [*(chapter for _, chapter in sorted(topics.items())), licences()]
    found = re.split(r"(?<=[.?!]) ", " ".join("\n".join(texts).split()))
    return [text for text in dict.fromkeys(found) if len(re.findall("[A-Za-z ]", text)) > 0.88 * len(text)][:2000]


def answer_rounds(name: str, backend: str, folder: Path) -> None:
    """A contender's own process, which encodes once for each line of its input."""
    model: Any
    if backend == "lowbeam":
        import lowbeam

        model = lowbeam.compile_embedder(name)
    else:
        from sentence_transformers import SentenceTransformer

        exact = {"ov_config": {"INFERENCE_PRECISION_HINT": "f32"}} if backend == "openvino" else {}
        settings = None if backend == "torch" else {"export": True, **exact}
        model = SentenceTransformer(name, device="cpu", backend=backend, model_kwargs=settings)
    texts = (folder / "texts.txt").read_text().splitlines()
    model.encode(texts[:64])
    print("seconds 0", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        vectors = model.encode(texts)
        seconds = time.perf_counter() - start
        np.save(folder / backend, vectors)
        print(f"seconds {seconds}", flush=True)


def reported(process: Any) -> float:
    return float(next(line for line in process.stdout if line.startswith("seconds ")).split()[1])


def one_round(process: Any) -> float:
    print(file=process.stdin, flush=True)
    return reported(process)


def compare(name: str, pythons: dict[str, str], rounds: int, folder: Path) -> None:
    processes = {}
    for backend, python in pythons.items():
        words = [python, __file__, name, "--contender", backend, str(folder)]
        processes[backend] = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        reported(processes[backend])
    timings = InterleavedTimings({backend: partial(one_round, each) for backend, each in processes.items()}, rounds)
    for process in processes.values():
        process.communicate()
    cells = " | ".join(f"{timings.seconds(backend):.1f}" for backend in pythons)
    speed_up = min(timings.ratio(backend, "lowbeam") for backend in pythons if backend != "lowbeam")
    difference = np.abs(np.load(folder / "lowbeam.npy") - np.load(folder / "torch.npy")).max()
    print(f"| {name.rpartition('/')[2]} | {cells} | {speed_up:.2f}x | {difference:.0e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--peers", help="the Python that runs the ONNX and OpenVINO back ends")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contender", nargs=2, help=argparse.SUPPRESS)
    chosen = parser.parse_args()
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    if chosen.contender:
        return answer_rounds(chosen.models[0], chosen.contender[0], Path(chosen.contender[1]))
    pythons = dict.fromkeys(("lowbeam", "torch"), sys.executable)
    pythons |= dict.fromkeys(("onnx", "openvino"), chosen.peers) if chosen.peers else {}
    print(f"| Model | {' | '.join(pythons)} | Speed-up | Difference |\n|---|{'--:|' * (len(pythons) + 2)}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "texts.txt").write_text("\n".join(sentences()))
        for name in chosen.models:
            compare(name, pythons, chosen.rounds, Path(folder))


if __name__ == "__main__":
    main()
