"""Times `nms`, `roi_align` and `deform_conv2d` beside torchvision's, and whole detectors under `optimize` beside eager.

The detectors have random weights. Exits with status 1 if a result differs.
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import lowbeam
import torch
from timing import InterleavedTimings, time_call
from torchvision import models, ops

Case = tuple[str, Callable[..., Any], tuple[Any, ...]]


class Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any) -> Any:
        return self.function(*args)


def random_boxes(count: int, reach: float, size: float) -> torch.Tensor:
    corners = torch.rand(count, 2) * reach
    return torch.cat([corners, corners + (0.1 + torch.rand(count, 2)) * size], 1)


def operators() -> Iterator[Case]:
    for name, reach in (("scattered", 2000), ("crowded", 100)):
        boxes = random_boxes(10_000, reach, 100), torch.rand(10_000)
        yield f"nms, 10,000 {name} boxes", partial(ops.nms, iou_threshold=0.5), boxes
    features = torch.randn(1, 256, 100, 136)
    for count, samples in ((1000, 2), (1000, 0), (10, 2)):
        regions = torch.nn.functional.pad(random_boxes(count, 700, 200), (1, 0))
        align = partial(ops.roi_align, output_size=7, spatial_scale=1 / 8, sampling_ratio=samples)
        yield f"roi_align, {count:,} boxes, sampling_ratio={samples}", align, (features, regions)
    deform = partial(ops.deform_conv2d, weight=torch.randn(128, 128, 3, 3) / 30, padding=1)
    yield "deform_conv2d, 128 channels at 64x64", deform, (torch.randn(1, 128, 64, 64), torch.randn(1, 18, 64, 64))


def detector(name: str) -> torch.nn.Module:
    """Its norms get an image's statistics, as activations that grow from layer to layer would tie every score."""
    model: torch.nn.Module = models.get_model(name, weights_backbone=None, score_thresh=0.01, box_score_thresh=0.01)
    for part in model.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1
    model.get_submodule("backbone")(torch.randn(1, 3, 256, 256))
    return model.eval()


def share_of_boxes_found(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """Rounding may reorder boxes whose scores nearly tie, so each is looked for among all."""
    return float((torch.cdist(theirs.double(), ours.double(), torch.inf).amin(1) < 0.05).float().mean())


def report(name: str, ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int) -> None:
    timings = InterleavedTimings({"ours": partial(time_call, ours), "theirs": partial(time_call, theirs)}, rounds)
    times = (f"{1e3 * timings.seconds(who):9.1f} ms" for who in ("theirs", "ours"))
    print(f"{name:48}", *times, f"{timings.ratio('theirs', 'ours'):6.2f}x", flush=True)


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    print(f"{'':48} {'PyTorch':>12} {'lowbeam':>12}")
    for name, function, call in operators():
        engine = lowbeam.compile(Function(function), call)
        torch.testing.assert_close(engine(*call), function(*call), rtol=1e-4, atol=1e-4)
        report(name, partial(engine, *call), partial(function, *call), rounds)

    shares, images = [], [torch.rand(3, 600, 800)]
    for name in ("fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn"):
        model, start = detector(name), time.perf_counter()
        found = (fast := lowbeam.optimize(model))(images)[0]["boxes"]
        first_call = time.perf_counter() - start
        shares.append(share_of_boxes_found(found, expected := model(images)[0]["boxes"]))
        report(name, partial(fast, images), partial(model, images), rounds)
        print(f"  {shares[-1]:.0%} of eager's {len(expected)} boxes are found; the first call took {first_call:.0f} s")
    return int(min(shares) < 1)


if __name__ == "__main__":
    sys.exit(main())
