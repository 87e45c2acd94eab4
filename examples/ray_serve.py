"""Runs lowbeam's server on Ray Serve, with several replicas. Each loads the files for itself, and needs no torch.

pip install "ray[serve]" "lowbeam[serve]"; python examples/ray_serve.py chat.lbe e.lbe

On a cluster, every machine must see the files at the same paths.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lowbeam.serve
from ray import serve


def replicated(paths: Sequence[Path], replicas: int = 2, threads: int = 1) -> Any:
    files = {path.stem: path.resolve() for path in paths}

    def application() -> Any:
        return lowbeam.serve.app({name: lowbeam.serve.load(path, threads=threads) for name, path in files.items()})

    # A replica batches only the requests that Ray lets through to it, which by default are 5.
    @serve.deployment(num_replicas=replicas, max_ongoing_requests=64, ray_actor_options={"num_cpus": threads})
    @serve.ingress(application)
    class Lowbeam:
        pass

    return Lowbeam.bind()  # type: ignore[attr-defined]


if __name__ == "__main__":
    serve.run(replicated(list(map(Path, sys.argv[1:]))), blocking=True)
