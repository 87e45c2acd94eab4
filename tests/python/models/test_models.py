"""The libraries' own models, small, against eager PyTorch at sizes other than the example's."""

import re

import lowbeam
import pytest
import torch
from support import TOLERANCE, assert_same, consumers
from support.library_models import distilbert, distilbert_written_out, flux, swin


@pytest.mark.parametrize(
    ("build", "dtype", "decomposed", "attentions", "norms"),
    [
        (distilbert, torch.float32, False, 2, 5),
        (distilbert, torch.float16, True, 2, 5),
        (distilbert_written_out, torch.float32, True, 2, 5),
        (distilbert_written_out, torch.bfloat16, False, 2, 5),
        (flux, torch.float32, False, 2, 12),
        (flux, torch.bfloat16, False, 2, 12),
        (flux, torch.float16, True, 2, 12),
        (swin, torch.float32, False, 4, 11),
        (swin, torch.float32, True, 4, 11),
    ],
)
def test_model_agrees_with_eager_on_its_fused_kernels(build, dtype, decomposed, attentions, norms, command, tmp_path):
    model, calls, sizes = build(dtype)
    program = torch.export.export(model, (), calls[0], dynamic_shapes=sizes)
    engine = lowbeam.compile(program.run_decompositions() if decomposed else program)
    for call in calls:
        actual, expected = engine(**call), model(**call)
        assert type(actual) is type(expected)
        assert_same(actual, expected, TOLERANCE[dtype])

    engine.save(tmp_path / "m.lbe")
    assert_same(lowbeam.load(tmp_path / "m.lbe")(**calls[-1]), actual, 1e-30)
    operations = re.findall(r" = (\w+)\(", command.output("inspect", tmp_path / "m.lbe", "--ir", "--optimized"))
    assert [operations.count(name) for name in ("attention", "norm", "softmax")] == [attentions, norms, 0]


@pytest.mark.parametrize(
    ("build", "dtype"), [(distilbert_written_out, torch.float32), (flux, torch.float16), (swin, torch.float32)]
)
@pytest.mark.parametrize("through_iree", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_model_agrees_with_eager_on_the_other_targets(build, dtype, through_iree, tmp_path):
    model, calls, sizes = build(dtype)
    program = torch.export.export(model, (), calls[0], dynamic_shapes=sizes)
    for consumer in [consumers.linalg] if through_iree else [consumers.onnx, consumers.onnx_23, consumers.fx]:
        run = consumer(program, tmp_path)
        for call in calls:
            tensors = [value for value in call.values() if isinstance(value, torch.Tensor)]
            assert_same(run(**call) if consumer is consumers.fx else run(*tensors), model(**call), TOLERANCE[dtype])
