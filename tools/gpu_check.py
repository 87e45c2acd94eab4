"""Everything that needs a real GPU, in under ten minutes. It needs no network, and goes on after a failure.

    python3 tools/gpu_check.py [tests] [sanitizer] [benchmark]

It uses build/gpu-kit if there is one (`make gpu-kit`), and otherwise the lowbeam that is installed. Each part writes a
log as it goes, in the folder that OUT names, or else in build/gpu-check.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KIT = ROOT / "build/gpu-kit"
LOGS = Path(os.environ.get("OUT", ROOT / "build/gpu-check"))
SECONDS = 570
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
FILES = [
    *(f"tests/python/engine/test_{name}.py" for name in ("cuda", "cuda_kernels", "cudnn")),
    "tests/python/generation/test_on_gpu.py",
    *(f"tests/python/operators/test_{name}.py" for name in ("operators", "control_flow", "mutation")),
]
TESTS = [*PYTEST, *FILES, "-k", "cuda or cudnn or on_gpu", "-m", "not slow"]
SOME = "kind_of_mask or one_place or own_rows or rolls_windows or gpt_oss or true_lengths"
SANITIZED = [*PYTEST, *FILES, "-k", SOME]
FIRST_CALL = """import lowbeam, torch
model, x = torch.nn.Softmax(1), torch.ones(2, 8)
print(f"torch {torch.__version__}; the CPU engine gives", lowbeam.compile(model, (x,))(x)[0, 0])
print("the CUDA engine gives", lowbeam.compile(model, (x,), device="cuda")(x.cuda())[0, 0])"""


def stop(child: subprocess.Popen[bytes]) -> None:
    """At an interrupt, pytest still prints the tracebacks of the tests that have failed."""
    os.killpg(child.pid, signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(25)  # it first waits 10 s for workers that are in native code
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)


def passes(seconds: float, check: tuple[str, list[str]]) -> bool:
    title, command = check
    start = time.monotonic()
    with (LOGS / f"{title.replace(' ', '-')}.log").open("w+", errors="replace") as log:
        child = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
        try:
            outcome = "failed" if child.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            stop(child)
            outcome = "ran out of time"
        log.seek(0)
        print(f"{log.read()}==== {title}: {outcome} in {time.monotonic() - start:.0f} s\n", flush=True)
    return outcome == "passed"


def install_kit(folder: str) -> None:
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *KIT.glob("*.whl")], check=True)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    os.environ |= {"LOWBEAM_COMMAND": f"{folder}/bin/lowbeam", "VIRTUAL_ENV": sys.prefix}


def all_pass(parts: list[str]) -> bool:
    end = time.monotonic() + SECONDS
    checks = [("tests", TESTS + (["-n", "8"] if importlib.util.find_spec("xdist") else []))] * ("tests" in parts)
    for tool in ("memcheck", "racecheck") * ("sanitizer" in parts):
        sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        options = [
            "--tool",
            tool,
            "--error-exitcode",
            "9",
            "--report-api-errors",
            "no",
        ]
        if tool == "racecheck":  # it takes too long over the libraries' kernels
            options += ["--kernel-name", "kns=lowbeam_"]
        checks.append((tool, ["env", sanitizer, *options, *SANITIZED]))

    with ThreadPoolExecutor() as pool:
        results = [passes(100, ("a first call", [sys.executable, "-c", FIRST_CALL]))]
        results += pool.map(partial(passes, 170), checks)
    if "benchmark" in parts:
        results.append(passes(end - time.monotonic(), ("benchmark", [sys.executable, "benchmarks/on_gpu.py"])))
    return all(results)


def main() -> int:
    known = ["tests", "sanitizer", "benchmark"]
    if not set(sys.argv[1:]) <= set(known):
        print(__doc__, file=sys.stderr)
        return 2
    os.environ |= {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "2"}
    LOGS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        if KIT.exists():
            install_kit(folder)
        return int(not all_pass(sys.argv[1:] or known))


if __name__ == "__main__":
    sys.exit(main())
