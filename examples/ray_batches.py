"""Batch inference over Ray Data. The model is compiled once, and the workers get the engine, and need no torch.

pip install "ray[data]"; python examples/ray_batches.py
"""

from __future__ import annotations

import sys

import lowbeam
import numpy as np
import ray
from numpy.typing import NDArray

Batch = dict[str, NDArray[np.generic]]


class Classifier:
    """Each worker has one instance. Ray pickles the engine, which is recompiled for the worker's own processor."""

    def __init__(self, engine: ray.ObjectRef[lowbeam.Engine]) -> None:
        self.engine = ray.get(engine)

    def __call__(self, batch: Batch) -> Batch:
        return {"id": batch["id"], "scores": self.engine(batch["image"])}


def classify(engine: lowbeam.Engine, images: NDArray[np.float32], workers: int = 2) -> NDArray[np.float32]:
    rows = ray.data.from_items([{"id": i, "image": image} for i, image in enumerate(images)], override_num_blocks=8)
    scored = rows.map_batches(
        Classifier,
        fn_constructor_args=(ray.put(engine),),
        batch_size=16,  # a block's last batch is smaller, but needs no padding and no second compile
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=engine.threads,
    )
    return np.stack([row["scores"] for row in sorted(scored.take_all(), key=lambda row: row["id"])])


def main() -> int:
    import timm
    import torch

    model, images = timm.create_model("resnet18").eval(), torch.randn(100, 3, 64, 64)
    # One thread for each worker: by default every one of them would take all the processors.
    engine = lowbeam.compile(model, (images[:2],), dynamic_shapes={0: "batch"}, threads=1)
    ray.init(address="local", num_cpus=2, include_dashboard=False)
    try:
        scores = classify(engine, images.numpy())
    finally:
        ray.shutdown()
    with torch.no_grad():
        difference = float(np.abs(scores - model(images).numpy()).max())
    print(f"{len(scores)} images were classified; the largest difference from PyTorch is {difference:.1e}")
    return int(not difference < 1e-4)


if __name__ == "__main__":
    sys.exit(main())
