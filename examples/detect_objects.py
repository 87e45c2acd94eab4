"""Takes RetinaNet, with its NMS, to one engine file and one ONNX file. Both take an image of any size."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import lowbeam
import onnxruntime
import torch
import torch.nn.functional as F
import torchvision

SIZE = 256, 320
TOLERANCE = 1e-4


class Detector(torch.nn.Module):
    """torchvision's detectors take a list of images, and give a dict for each. This takes one.

    It also resizes the image to a fixed size, since torchvision's own resizing tests which side is the longer.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        found: dict[str, torch.Tensor] = self.model(list(F.interpolate(image[None], SIZE, mode="bilinear")))[0]
        x, y = found["boxes"][:, 0::2] * image.size(2) / SIZE[1], found["boxes"][:, 1::2] * image.size(1) / SIZE[0]
        return found | {"boxes": torch.stack([x, y], 2).flatten(1)}


@torch.no_grad()
def compare(model: torch.nn.Module, folder: Path) -> bool:
    detector = Detector(model).eval()
    lowbeam.export(
        detector, folder / "detector.lbe", (torch.rand(3, 240, 320),), dynamic_shapes={1: "height", 2: "width"}
    )
    lowbeam.export(folder / "detector.lbe", folder / "detector.onnx", named_outputs=True)

    image = torch.rand(3, 300, 260)
    expected = detector(image)["scores"]
    session = onnxruntime.InferenceSession(folder / "detector.onnx")
    results = {
        "The engine": lowbeam.load(folder / "detector.lbe")(image)["scores"],
        "ONNX Runtime": torch.from_numpy(session.run(["scores"], {"image": image.numpy()})[0]),
    }
    for name, scores in results.items():
        print(f"{name} finds {len(scores)} boxes, and PyTorch {len(expected)}")
    return all(x.shape == expected.shape and torch.allclose(x, expected, atol=TOLERANCE) for x in results.values())


def untrained() -> torch.nn.Module:
    """Pass `weights="DEFAULT"` for a trained one. Random weights need the low threshold to find anything."""
    settings = {"num_classes": 5, "min_size": 256, "max_size": 384, "score_thresh": 0.001, "detections_per_img": 20}
    model: torch.nn.Module = torchvision.models.detection.retinanet_resnet50_fpn(weights_backbone=None, **settings)
    return model


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(int(not compare(untrained(), Path(scratch))))
