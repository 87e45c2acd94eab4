"""Scripts that were written for Torch-TensorRT and `torch.onnx.export`."""

import copy

import lowbeam
import numpy as np
import onnx
import pytest
import torch
from support import arithmetic_in_pytorch, assert_same, consumers, language_models
from support.small_models import Tagger, tagger_inputs
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*torch_executed_modules:lowbeam.FallbackWarning")


class Gate(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), Gate(), nn.Sequential(nn.Linear(4, 4), nn.Tanh()))

    def forward(self, x):
        return self.layers(x)

    def apply_layers(self, x):
        return self.layers(x)


def ranged(dtype):
    return lowbeam.Input(min_shape=(1, 2), opt_shape=(2, 5), max_shape=(4, 9), dtype=dtype)


@pytest.mark.parametrize(
    "example",
    [
        {"inputs": [ranged(torch.int64), ranged(torch.float32)]},
        {"arg_inputs": [ranged(torch.int64)], "kwarg_inputs": {"mask": ranged(None)}},
    ],
)
def test_inputs_give_the_example_and_its_ranges(example):
    tuning = {"ir": "dynamo", "optimization_level": 5, "workspace_size": 1 << 30, "cache_built_engines": True}
    engine = lowbeam.compile(model := Tagger().eval(), **example, **tuning)
    for call in (tagger_inputs(1, 2), tagger_inputs(4, 9)):
        assert_same(engine(**call), model(**call))
    with pytest.raises(lowbeam.Error, match=r"must be from . to 4, not 5"):
        engine(**tagger_inputs(5, 3))


def test_inputs_may_be_tensors_or_fixed_shapes_and_a_program_needs_none():
    model, x = Stack().eval(), torch.randn(3, 4)
    for source, inputs in [(model, [x]), (model, lowbeam.Input((3, 4))), (torch.export.export(model, (x,)), [x])]:
        assert_same(lowbeam.compile(source, inputs=inputs)(x), model(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lowbeam.Input(min_shape=(1,), max_shape=(2,)), "either a shape, or all of"),
        (lambda: lowbeam.Input((-1, 4)), "0 <= min_shape"),
        (lambda: lowbeam.compile(Gate(), inputs=lowbeam.Input((1,), dtype="wide")), "dtype must be one of PyTorch's"),
        (lambda: lowbeam.export(Gate(), torch.ones(1), "m.onnx", dynamic_axes={"x": 0}), "a list of axes"),
        (lambda: lowbeam.export(Gate(), torch.ones(1), "m.onnx", verify=True), "use lowbeam.check"),
        (lambda: lowbeam.Input(min_shape=(3,), opt_shape=(2,), max_shape=(4,)), "min_shape <= opt_shape"),
        (lambda: lowbeam.compile(Gate(), (torch.ones(1),), inputs=[torch.ones(1)]), "args and inputs say the same"),
        (lambda: lowbeam.compile(Gate(), inputs=[torch.ones(1)], ir="ts"), "ir='ts' is not supported"),
        (lambda: lowbeam.compile(Stack(), (torch.ones(4),), torch_executed_modules=["Gait"]), "names no module"),
        (lambda: lowbeam.optimize(Stack(), keep_float32=["layer"]), "keep_float32 has 'layer', which names no"),
        (lambda: lowbeam.export(Gate(), (torch.ones(1),), "m.onnx", export_params=False), "always written"),
        (lambda: lowbeam.export(Gate(), "m.onnx", opset=20, opset_version=21), "contradict each other"),
        (lambda: lowbeam.export(Gate(), (torch.ones(1),)), "export needs the path"),
    ],
)
def test_what_cannot_be_honoured_is_refused(call, message):
    with pytest.raises(lowbeam.Error, match=message):
        call()


@pytest.mark.parametrize("listed", [Gate, f"{__name__}.Gate", "Gate", "layers.1"])
def test_listed_modules_stay_in_pytorch(listed):
    model, x = Stack().eval(), torch.randn(3, 4)
    engine = lowbeam.compile(model, (x,), torch_executed_modules=[listed])
    assert (engine.engine_count, engine.pytorch_operators) == (2, ["aten.sigmoid.default", "aten.mul.Tensor"])
    assert_same(engine(x), model(x))


@pytest.mark.parametrize(
    "wrap",
    [
        lowbeam.optimize,
        lambda model, **options: lowbeam.optimize(model, **options).apply_layers,
        lambda model, **options: torch.compiler.reset() or torch.compile(model, backend="lowbeam", options=options),
    ],
    ids=["optimize", "a method", "torch.compile"],
)
def test_modules_are_named_from_the_top_however_they_are_compiled(wrap):
    model, x = Stack().eval(), torch.randn(3, 4)
    run = wrap(model, torch_executed_modules=["layers.2"])
    assert arithmetic_in_pytorch(lambda: run(x)) == {"aten::addmm"}
    assert_same(wrap(model, precision="bfloat16", keep_float32=["layers.[012]"])(x), model(x), 1e-6)
    assert not torch.allclose(wrap(model, precision="bfloat16", keep_float32=["layers.2"])(x), model(x), atol=1e-5)


def test_torch_compile_warns_of_a_name_that_its_graph_lacks():
    run = torch.compile(Stack().eval(), backend="lowbeam", options={"keep_float32": ["layer"]})
    with pytest.warns(UserWarning, match="keep_float32 has 'layer', which names no module; one is 'layers'"):
        run(torch.ones(4))


def test_an_engine_can_be_part_of_a_module():
    model, x = Stack().eval(), torch.randn(3, 4)
    outer = nn.Sequential(lowbeam.compile(model, (x,)).as_module(config="settings"), nn.ReLU()).eval()
    assert (outer[0].config, outer[0].device) == ("settings", torch.device("cpu"))
    for run in (outer, copy.deepcopy(outer), torch.compile(outer, backend="eager")):
        assert_same(run(x), model(x).relu())
    with torch.enable_grad(), pytest.raises(lowbeam.Error, match="backward has reached a result of lowbeam"):
        outer(x.requires_grad_()).sum().backward()
    with pytest.raises(lowbeam.Error, match="the model calls a compiled engine"):
        lowbeam.compile(outer, (x.detach(),))
    with pytest.warns(lowbeam.FallbackWarning, match="it calls a compiled engine"):
        assert_same(lowbeam.optimize(outer.append(model))(x.detach()), model(model(x).relu()))


def test_a_call_of_torch_onnx_export_works_as_it_is(tmp_path):
    model, path = Tagger().eval(), tmp_path / "m.onnx"
    lowbeam.export(
        model,
        tuple(tagger_inputs(1, 5).values()),
        path,
        export_params=True,
        opset_version=19,
        do_constant_folding=True,
        input_names=["tokens", "weights"],
        output_names=["logits"],
        dynamic_axes={"tokens": {0: "batch", 1: "past + new"}, "weights": [0, 1], "logits": {0: "batch"}},
    )
    written = onnx.load(path)
    assert (written.opset_import[0].version, [port.name for port in written.graph.input]) == (19, ["tokens", "weights"])
    assert written.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    call = tagger_inputs(3, 7)
    assert_same(consumers.onnx_runtime(path)(*call.values()), model(**call))


def test_the_path_may_be_f_and_the_example_one_tensor(tmp_path):
    model, x = Stack().eval(), torch.randn(3, 4)
    with pytest.warns(UserWarning, match="dynamic_axes has 'y', which is in neither"):
        lowbeam.export(model, x, f=tmp_path / "m.onnx", dynamic_axes={"x": [0], "y": [0]})
    assert_same(consumers.onnx_runtime(tmp_path / "m.onnx")(x[:2]), model(x[:2]))


@pytest.mark.parametrize("example", [1, 2])
def test_a_range_may_end_at_two(example):
    shapes = lowbeam.Input(min_shape=(1, 4), opt_shape=(example, 4), max_shape=(2, 4), dtype=np.float32)
    engine = lowbeam.compile(model := Stack().eval(), inputs=[shapes])
    for x in (torch.randn(1, 4), torch.randn(2, 4)):
        assert_same(engine(x), model(x))
    with pytest.raises(lowbeam.Error, match="2"):
        engine(torch.randn(3, 4))


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def forward(self, a, b):
        return self.norm(a) + b.sum(0)


def test_keywords_in_another_order_keep_their_axes_and_the_module_is_exported_for_inference(tmp_path):
    model, a, b = Normed(), torch.randn(5, 4), torch.randn(3, 4)
    axes = {"a": {0: "batch size"}}
    lowbeam.export(
        model=model, args=({"b": b, "a": a[:2]},), f=tmp_path / "m.onnx", input_names=["a", "b"], dynamic_axes=axes
    )
    assert model.norm.training
    ports = onnx.load(tmp_path / "m.onnx").graph.input
    assert [(port.name, port.type.tensor_type.shape.dim[0].dim_param) for port in ports] == [
        ("b", ""),
        ("a", "batch_size"),
    ]
    assert_same(consumers.onnx_runtime(tmp_path / "m.onnx")(b, a), model.eval()(a, b))


class Tangled(nn.Module):
    """A graph shows neither its container, nor both names of its shared layer. Part of it is in a subgraph."""

    def __init__(self):
        super().__init__()
        self.first, self.blocks = nn.Linear(4, 4), nn.ModuleList([nn.Tanh()])
        self.alias = self.first

    def forward(self, x):
        with torch.autocast("cpu", enabled=False):
            return self.blocks[0](self.alias(x))


@pytest.mark.parametrize("listed", [Tangled, nn.ModuleList, "torch.nn.Tanh", "blocks", "first", "alias"])
def test_a_module_is_found_by_any_of_its_names(listed):
    model, x = Tangled().eval(), torch.randn(3, 4)
    assert lowbeam.compile(model, (x,), torch_executed_modules=[listed]).pytorch_operators
    with pytest.warns(lowbeam.FallbackWarning, match="torch_executed_modules lists its module"):
        assert_same(lowbeam.optimize(model, torch_executed_modules=[listed])(x), model(x))


@pytest.mark.parametrize("name", ["first", "alias"])
def test_a_shared_module_is_kept_in_float32_by_either_name(name):
    model, x = Tangled().eval(), torch.randn(3, 4)
    assert_same(lowbeam.optimize(model, precision="bfloat16", keep_float32=[name, "blocks"])(x), model(x), 1e-6)


def test_torch_compile_finds_the_modules_of_a_decorated_forward():
    model, ids = language_models.llama(), torch.randint(97, (1, 5))
    options = {"precision": "bfloat16", "keep_float32": ["model", "lm_head"]}
    result = torch.compile(model, backend="lowbeam", options=options)(ids, use_cache=False)
    assert_same(result.logits, model(ids).logits)
