"""torchvision's operators, and whole detectors, against torchvision itself."""

import math

import lowbeam
import onnx
import pytest
import torch
import torch.nn.functional as F
import torchvision
from support import arithmetic_in_pytorch, assert_same, consumers
from support.consumers import assert_agrees
from support.small_models import Function
from torch import rand, randn
from torchvision import ops
from torchvision.ops import batched_nms

on_every_target = pytest.mark.parametrize("consumer", consumers.EVERY_TARGET)


def boxes(count, reach=20):
    corners = rand(count, 2) * reach - 4
    return torch.cat([corners, corners + rand(count, 2) * 12], 1)


def regions(count):
    """Some stick out of the feature map, and one is inverted."""
    found = torch.cat([torch.randint(2, (count, 1)), boxes(count, 30)], 1)
    found[:1, 1:] = torch.tensor([9.0, 9, 3, 5])
    return found


@on_every_target
def test_nms(consumer, tmp_path):
    odd = torch.tensor([[0, 0, 9, 9], [9, 9, 0, 0], [0, 0, math.nan, 9], [0, 0, 9, 9], [3, 3, 3, 3], [3, 3, 3, 3]])
    at_threshold = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1], [0, 0, 5, 1]])
    calls = [(boxes(n), rand(n)) for n in (40, 1, 150)]
    calls += [(odd, torch.ones(6)), (at_threshold, torch.tensor([3.0, 2, 1])), (boxes(9), rand(9).round())]
    calls += [(boxes(0), rand(0))] * (consumer is not consumers.linalg)
    assert_agrees(consumer, lambda *given: [ops.nms(*given, t) for t in (0.3, 0.5, 0.0)], calls, tmp_path, [[0], [0]])


@pytest.mark.parametrize("consumer", [consumers.cpu, consumers.onnx])
def test_batched_nms_takes_any_number_of_boxes(consumer, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, boxes, scores, labels):
            (sure,) = torch.where(scores > 0.1)
            return batched_nms(boxes[sure], scores[sure], labels[sure], 0.4)

    calls = [(boxes(n, 60), rand(n), torch.randint(5, (n,)) * 1000) for n in (30, 1500, 1)]
    calls.append((boxes(3), torch.zeros(3), torch.zeros(3).long()))
    lowbeam.export(Model(), tmp_path / "m.lbe", calls[0], dynamic_shapes={0: "n"})
    run = consumer(tmp_path / "m.lbe", tmp_path)
    for call in calls:
        assert_same(run(*call), Model()(*call))
    assert ops.batched_nms is batched_nms


@on_every_target
def test_regions(consumer, tmp_path):
    def pooled(x, rois):
        return [
            ops.roi_align(x, rois, (3, 2), 0.5, sampling_ratio=2),
            ops.roi_align(x, rois, 2, 0.7, aligned=True),
            ops.roi_align(x, rois, (1, 3), 1.0),
            ops.roi_pool(x, rois, (3, 2), 0.5),
        ]

    last = randn(2, 75, 9, 14).contiguous(memory_format=torch.channels_last)
    calls = [
        (randn(2, 3, 12, 10), regions(7)),
        (last if consumer is consumers.saved else last.contiguous(), regions(1)),
    ]
    assert_agrees(consumer, pooled, calls, tmp_path, [[1, 2, 3], [0]])


def test_regions_between_convolutions_and_in_other_dtypes(tmp_path):
    before, after = randn(72, 3, 3, 3), randn(5, 72, 1, 1)

    def pooled(x, rois):
        features = F.conv2d(x, before)
        results = [F.conv2d(pool(features, rois, (3, 4), 0.5), after) for pool in (ops.roi_align, ops.roi_pool)]
        return results, ops.roi_align(x.double(), rois.double(), 2), ops.roi_pool(x.half(), rois.half(), 2)

    calls = [(randn(2, 3, 12, 10), regions(n).round()) for n in (9, 0)]
    engine = assert_agrees(consumers.cpu, pooled, calls, tmp_path, [[], [0]])
    with pytest.raises(lowbeam.Error, match="index 2 is out of range"):
        engine(calls[0][0], torch.tensor([[2.0, 0, 0, 1, 1]]))
    with pytest.raises(lowbeam.Error, match="samples in a bin"):
        engine(calls[0][0], torch.tensor([[0.0, 0, 0, 1, 1e12]]))


@on_every_target
def test_deformable_convolution(consumer, tmp_path):
    plain, grouped, bias = randn(5, 12, 3, 3), randn(6, 4, 3, 2), randn(6)

    def deformed(x, offsets):
        fewer = offsets[:, :, ::2, 1:]
        return (
            ops.deform_conv2d(x, offsets[:, :18], plain, padding=1),
            ops.deform_conv2d(x, fewer, grouped, bias, (2, 1), (2, 0), (2, 1), fewer[:, :12].sigmoid()),
        )

    calls = [(randn(n, 12, 7, 6), 3 * randn(n, 24, 7, 6)) for n in (2, 3)]
    assert_agrees(consumer, deformed, calls, tmp_path, [[0], [0]])


def test_onnx_gets_its_own_operators(tmp_path):
    def all_four(x, rois, scores, weight):
        deformed = ops.deform_conv2d(x, x[:, :2], weight)
        return ops.nms(rois[:, 1:], scores, 0.5), ops.roi_align(deformed, rois, 2), ops.roi_pool(x, rois, 2)

    lowbeam.export(Function(all_four), tmp_path / "m.onnx", (randn(2, 3, 8, 8), regions(4), rand(4), randn(2, 3, 1, 1)))
    kinds = {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert {"NonMaxSuppression", "RoiAlign", "MaxRoiPool", "DeformConv"} <= kinds
    assert "Loop" not in kinds


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fasterrcnn_mobilenet_v3_large_320_fpn", "retinanet_resnet50_fpn"])
@pytest.mark.filterwarnings("ignore::lowbeam.FallbackWarning")
def test_a_detector_runs_under_optimize(name):
    settings = {"min_size": 128, "max_size": 160, "num_classes": 3, "score_thresh": 0.0, "box_score_thresh": 0.0}
    model = torchvision.models.get_model(name, weights_backbone=None, **settings).eval()
    fast, images = lowbeam.optimize(model), [rand(3, 128, 150)]
    assert_same(fast(images)[0]["scores"][:5], model(images)[0]["scores"][:5])
    assert not arithmetic_in_pytorch(lambda: fast(images))


def test_optimize_runs_a_branch_on_data_in_pytorch_and_says_so():
    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(4, 1)

        def forward(self, candidates):
            scores = self.head(candidates)[:, 0]
            return scores.new_zeros(0) if scores[scores > 5].numel() == 0 else scores

    fast = lowbeam.optimize(model := Detector().eval())
    with pytest.warns(lowbeam.FallbackWarning, match=r"(?s)Python code of Detector in PyTorch.*test_detection\.py:"):
        assert fast(torch.zeros(3, 4)).numel() == 0
    assert_same(fast(many := 100 * randn(50, 4)), model(many))
    assert not arithmetic_in_pytorch(lambda: fast(many))
    with pytest.raises(lowbeam.Error, match="depends on a tensor's values"):
        lowbeam.optimize(model, require_full_compilation=True)(many)
