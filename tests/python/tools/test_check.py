"""`check`. Faults in a pass and in a kernel are planted in tests/cpp/check_test.cpp."""

import inspect
import json

import lowbeam
import onnx
import onnxruntime
import pytest
import torch
from lowbeam import _torch_serializing
from support import assert_same, gpu
from support.small_models import Function, Tagger, export_tagger, tagger_inputs
from torch import nn

BATCH = ({0: "batch"},)


def line_of(owner, text):
    lines, first = inspect.getsourcelines(owner)
    return f"test_check.py:{first + next(i for i, line in enumerate(lines) if text in line)}"


class Wave(nn.Module):
    def forward(self, x):
        return x + x.sin()


def waves():
    return nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8), Wave(), nn.LayerNorm(8), nn.Linear(8, 3)).eval()


@pytest.mark.parametrize("target", ["cpu", "cuda", "onnx", "linalg"])
def test_a_sound_model_passes_with_valid_ids_at_all_kinds_of_sizes(target):
    if target == "cuda":
        gpu.require()
    sizes = {0: torch.export.Dim("batch", max=8), 1: torch.export.Dim("length", max=40)}
    report = lowbeam.check(
        Tagger(), (), tagger_inputs(2, 6), dynamic_shapes={"ids": sizes, "mask": sizes}, target=target
    )
    assert report.passed, report
    assert {trial.outcome for trial in report.trials} == {"agrees"}
    wanted = ["batch = 1, length = 1", "batch = 8, length = 1", "batch = 1, length = 40", "batch = 3, length = 7"]
    assert set(wanted) <= {trial.sizes for trial in report.trials}
    assert str(report).startswith(f"Passed: {target} against eager PyTorch")


def test_a_fault_in_an_import_rule(monkeypatch, tmp_path):
    serialized = _torch_serializing.serialized
    with monkeypatch.context() as patch:
        wrong = lambda program: json.loads(json.dumps(serialized(program)).replace("aten.sin.", "aten.tanh."))  # noqa: E731
        patch.setattr(_torch_serializing, "serialized", wrong)
        report = lowbeam.check(waves(), (torch.randn(4, 8),), dynamic_shapes=BATCH)
        found = report.finding
        assert (found.stage, found.operator, found.module) == ("import", "aten.sin.default", "3")
        assert (found.line, found.sizes) == (line_of(Wave, "sin"), "batch = 1")
        report.save_reproducer(tmp_path / "one.pt2")
        reproducer = torch.export.load(tmp_path / "one.pt2")
        assert [node.op for node in reproducer.graph.nodes].count("call_function") == 1
        assert lowbeam.check(reproducer).finding.stage == "import"
    assert lowbeam.check(reproducer).passed


def test_a_fault_in_the_onnx_emitter(monkeypatch, tmp_path, command):
    def wrongly_emitted(path, *rest):
        model = onnx.load(path)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sin", "Tanh")
        return session(model.SerializeToString(), *rest)

    session = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", wrongly_emitted)
    report = lowbeam.check(waves(), (torch.randn(4, 8),), dynamic_shapes=BATCH, target="onnx")
    found = report.finding
    assert not report.passed
    assert (found.stage, found.module, found.line, found.reproducer_nodes) == ("onnx", "3", line_of(Wave, "sin"), 1)
    assert "At fault: onnx" in str(report)
    report.save_reproducer(tmp_path / "one.lbe")
    assert lowbeam.check(tmp_path / "one.lbe", target="onnx").finding.line == found.line
    assert command.output("check", tmp_path / "one.lbe").startswith("Passed")
    x = torch.randn(1, 8)
    assert_same(lowbeam.load(tmp_path / "one.lbe")(torch.zeros(1, dtype=torch.bool), x), x.sin())


class Shortcut(nn.Module):
    def forward(self, x):
        if x.shape[0] == 1:
            return x * 2
        return x - x.mean(0)


@pytest.mark.parametrize("example", [1, 4])
def test_a_branch_on_size_one_is_a_fault_of_the_export(example):
    report = lowbeam.check(nn.Sequential(nn.Linear(8, 8), Shortcut()), (torch.randn(example, 8),), dynamic_shapes=BATCH)
    found = report.finding
    assert [trial.sizes for trial in report.trials if trial.outcome != "agrees"] == ["batch = 1"]
    assert (found.stage, found.sizes, found.module, found.line) == (
        "export",
        "batch = 1",
        "1",
        line_of(Shortcut, "x * 2"),
    )
    assert line_of(Shortcut, "== 1") in found.error
    with pytest.raises(lowbeam.Error, match="there is a reproducer only for a fault of lowbeam's"):
        report.save_reproducer("unwritten")


class Shrink(nn.Module):
    def forward(self, x):
        return x / (x * x).amax(-1, keepdim=True).sqrt()


class Loud(nn.Module):
    """Its middle is too large for float16, and the infinities end as zeros."""

    def __init__(self):
        super().__init__()
        self.first, self.up, self.last = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.up.weight.data *= 2000
        self.shrink = Shrink()

    def forward(self, x):
        return self.last(self.shrink(self.up(self.first(x))))


@pytest.mark.parametrize("is_cast", [True, False])
def test_an_overflow_is_traced_and_cured(is_cast, tmp_path, command):
    model, x = Loud().eval(), torch.randn(4, 8)
    expected, options = model(x), {} if is_cast else {"precision": "float16"}
    if is_cast:
        model, x = model.half(), x.half()
    found = lowbeam.check(model, (x,), dynamic_shapes=BATCH, **options).finding
    assert (found.stage, found.operator, found.module) == ("overflow", "aten.mul.Tensor", "shrink")
    assert (found.line, found.remedy) == (line_of(Shrink, "x * x"), 'keep_float32=["shrink"]')
    options["keep_float32"] = found.keep_float32
    assert_same(lowbeam.compile(model, (x,), **options)(x).float(), expected, 1e-2)
    cured = lowbeam.check(model, (x,), dynamic_shapes=BATCH, **options)
    assert cured.passed, cured

    torch.export.save(torch.export.export(model, (x,)), tmp_path / "m.pt2")
    flags = [] if is_cast else ["--precision", "float16"]
    assert "the check failed at aten.mul.Tensor" in command.refusal("check", tmp_path / "m.pt2", *flags)
    done = command.run("check", tmp_path / "m.pt2", *flags, "--reproducer", tmp_path / "part.lbe")
    assert "has no reproducer" in done.stdout
    assert command.output("check", tmp_path / "m.pt2", *flags, "--keep-float32", "shr*").startswith("Passed")


def test_a_remedy_covers_whoever_reads_a_large_number_or_says_that_there_is_none():
    model = nn.Sequential(Function(lambda x: x * 60000), Function(torch.abs), Function(lambda x: x / 60000), nn.Tanh())
    x = torch.full((3,), 2.0).half()
    assert lowbeam.check(model, (x,)).finding.keep_float32 == ["0", "1", "2"]
    assert "the result itself is too large" in lowbeam.check(model[:2], (x,)).finding.remedy


def test_a_mask_that_overflows_on_purpose_is_no_fault():
    model = Function(lambda x, hidden: (x * 40 + hidden * torch.finfo(x.dtype).min).softmax(-1))
    assert lowbeam.check(model, (torch.randn(6, 9).half(), (torch.arange(9) > 4).half())).passed


def test_rounding_that_builds_up_is_no_fault():
    model = Function(lambda x, y: (x @ y * 1000).sin())
    report = lowbeam.check(model, (torch.randn(20, 900), torch.randn(900, 20)))
    assert report.passed
    assert [trial.outcome for trial in report.trials] == ["rounding"]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x, factor):
        self.total += x.sum(0)
        return {"scaled": x.mul_(factor) + self.total, "none": None, "rows": x.shape[0]}


@pytest.mark.parametrize("target", ["cpu", "onnx"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_checking_changes_neither_the_model_nor_its_example(target, dtype):
    model, x = Counter().to(dtype), torch.ones(2, 3, dtype=dtype)
    report = lowbeam.check(model, (x, 2), dynamic_shapes={"x": {0: "batch"}}, target=target)
    assert {trial.outcome for trial in report.trials} == {"agrees"}, report
    assert (model.total.tolist(), x.sum()) == ([1, 1, 1], 6)


def test_given_weights_are_the_ones_that_are_checked(tmp_path):
    loud, x = Loud().eval(), torch.randn(4, 8)
    quiet = loud.state_dict() | {"up.weight": torch.eye(8)}
    torch.export.save(torch.export.export(loud, (x,)), tmp_path / "m.pt2")
    with torch.device("meta"):
        hollow = Loud().eval()
    for source in [(loud, (x,)), (hollow, (x.to("meta"),)), (tmp_path / "m.pt2",)]:
        report = lowbeam.check(*source, weights=quiet, precision="float16")
        assert str(report).startswith("Passed: cpu against the reference evaluator"), report
        assert lowbeam.check(*source, weights=loud.state_dict(), precision="float16").finding.module == "shrink"


@pytest.mark.parametrize("target", ["cpu", "onnx"])
@pytest.mark.parametrize("scheme", ["int8", "int8-weights", "int4-weights"])
def test_a_quantized_model_is_compared_with_the_evaluator(scheme, target):
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.Linear(128, 64))
    report = lowbeam.check(model, (torch.randn(3, 64),), target=target, quantize=scheme, precision="float16")
    assert str(report).startswith(f"Passed: {target} against the reference evaluator")


def test_random_models_programs_and_files_have_their_own_references(tmp_path, command):
    assert "Passed: cpu against the reference evaluator" in str(
        lowbeam.check(Function(torch.rand_like), (torch.ones(3),))
    )
    program = export_tagger(Tagger())
    assert "Passed: cpu against the exported program" in str(lowbeam.check(program))
    torch.export.save(program, tmp_path / "m.pt2")
    assert str(lowbeam.check(tmp_path / "m.pt2")).splitlines()[0] == "Passed: cpu against the reference evaluator"
    assert "ids_dim0 = 1, ids_dim1 = 32  agrees" in command.output("check", tmp_path / "m.pt2")
    with pytest.raises(lowbeam.Error, match=r"target must be 'cpu', 'cuda', .* or 'fx', not 'tpu'"):
        lowbeam.check(program, target="tpu")
