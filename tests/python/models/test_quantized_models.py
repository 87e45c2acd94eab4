"""Models that come quantized, from the real Brevitas and torchao."""

import lowbeam
import pytest
import torch
import torchao.quantization as ao
import torchvision
from brevitas import nn as qnn
from brevitas import quant
from brevitas.export.inference import quant_inference_mode
from brevitas.nn import quant_mha
from support import assert_same, consumers
from support.quantized_models import BrevitasBlock, brevitas_cnn, by_pt2e, calibrated, fused_operators, layers_of
from support.small_models import Function
from torch import fx, nn
from torch.export import Dim
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

aten, decomposed = torch.ops.aten, torch.ops.quantized_decomposed
INTEGER_KERNELS = ("QLinearConv", "QLinearMatMul", "MatMulIntegerToFloat")


def brevitas_program(model, x, monkeypatch):
    monkeypatch.setattr(quant_mha, "check_tensors_same_ptr", lambda tensors: True)
    with quant_inference_mode(model):
        model(x)
        return torch.export.export(model, (x,))


def each_layer_alone(program, x, is_level, first_step):
    """A program in which each layer reads PyTorch's levels of the layers before, with its inputs and those levels.

    A level is an integer that a quantizer gives. `first_step` makes the floats that it stands for.
    """
    module = program.module(check_guards=False)
    interpreter = fx.Interpreter(module, garbage_collect_values=False)
    interpreter.run(x)
    graph, follows_input = module.graph, set()
    for node in graph.nodes:
        if node.op == "placeholder" or follows_input.intersection(node.all_input_nodes):
            follows_input.add(node)
    levels = [node for node in graph.nodes if node in follows_input and is_level(node)]
    last = graph.find_nodes(op="placeholder")[-1]
    for level in levels:
        with graph.inserting_after(last):
            last = graph.placeholder(f"given_{level.name}")
        with graph.inserting_after(level):
            level.replace_all_uses_with(first_step(graph, level, last))
    graph.find_nodes(op="output")[0].args = (tuple(levels),)
    graph.set_codegen(fx.CodeGen())
    expected = [interpreter.env[level] for level in levels]
    return fx.GraphModule(module, graph), expected


def assert_each_layer_is_within_one_step(program, x, folder, *, is_brevitas):
    """Brevitas' layers end in floats, and begin with a quantizer that leaves such floats as they are."""

    def is_end(node):
        if not is_brevitas:
            return node.target is decomposed.quantize_per_tensor.default
        return node.target is aten.mul.Tensor and node.args[0].target is aten.sub.Tensor

    def begin(graph, end, given):
        if not is_brevitas:
            return given
        chain = [end]
        while chain[0].target is not aten.div.Tensor:
            chain.insert(0, chain[0].args[0])
        with graph.inserting_before(end.next):
            for step in chain:
                given = graph.call_function(step.target, (given, *step.args[1:]))
        return given

    module, expected = each_layer_alone(program, x, is_end, begin)
    ends = module.graph.find_nodes(op="output")[0].args[0]
    steps = [module.get_buffer(end.args[1].target) if is_brevitas else 1 for end in ends]
    cut = torch.export.export(module, (x, *expected))
    for consumer in (consumers.cpu, consumers.onnx):
        for actual, wanted, step in zip(consumer(cut, folder)(x, *expected), expected, steps, strict=True):
            distance = ((actual.float() - wanted.float()) / step).abs().round()
            assert distance.max() <= 1
            assert distance.mean() < 0.02
    return cut


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    ("make", "shape", "count"), [(brevitas_cnn, (4, 3, 16, 16), 4), (BrevitasBlock, (3, 9, 32), 6)]
)
def test_brevitas_runs_on_integer_kernels(make, shape, count, bits, command, tmp_path, monkeypatch):
    x = torch.randn(shape)
    model = calibrated(make(bits), x)
    assert layers_of(model, command, tmp_path, (x,)) == [("int8", "")] * count
    lowbeam.export(model, tmp_path / "whole.onnx", (x,))
    fused = fused_operators(tmp_path / "whole.onnx")
    assert sum(fused[name] for name in INTEGER_KERNELS) == count, fused

    engine = lowbeam.compile(model, (x,), dynamic_shapes=({0: "batch"},))
    for other in (x, x[:1]):
        assert (engine(other) - model(other)).abs().mean() < 0.01 * model(other).std()
    cut = assert_each_layer_is_within_one_step(brevitas_program(model, x, monkeypatch), x, tmp_path, is_brevitas=True)
    assert set(layers_of(cut, command, tmp_path)) == {("int8", "")}


def test_pt2e_resnet18_runs_on_integer_kernels(command, tmp_path):
    x = torch.randn(2, 3, 64, 64)
    program = torch.export.export(by_pt2e(calibrated(torchvision.models.resnet18(), x), x), (x,))
    assert layers_of(program, command, tmp_path) == [("int8", "")] * 21
    assert (tmp_path / "layers.lbe").stat().st_size < 12.5e6
    lowbeam.export(program, tmp_path / "whole.onnx")
    fused = fused_operators(tmp_path / "whole.onnx")
    assert (fused["QLinearConv"], fused["MatMulIntegerToFloat"], fused["QLinearAdd"]) == (20, 1, 8), fused
    assert_each_layer_is_within_one_step(program, x, tmp_path, is_brevitas=False)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_pt2e_with_the_x86_quantizer(is_dynamic, command, tmp_path):
    x, sizes = torch.randn(5, 24), ({0: Dim("batch")},)
    quantizer = x86.X86InductorQuantizer().set_global(
        x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
    )
    model = by_pt2e(nn.Sequential(nn.Linear(24, 40), nn.ReLU(), nn.Linear(40, 7)), x, quantizer, sizes)
    program = torch.export.export(model, (x,), dynamic_shapes=sizes)
    assert layers_of(program, command, tmp_path) == [("int8", "")] * 2
    for consumer in (consumers.cpu, consumers.onnx, consumers.fx):
        assert_same(consumer(program, tmp_path)(x[:3]), model(x[:3]))


@pytest.mark.parametrize(
    ("settings", "layer"),
    [
        (ao.Int8WeightOnlyConfig(), ("int8-weights", "its input is float")),
        (ao.Int8DynamicActivationInt8WeightConfig(), ("int8", "")),
        (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), ("int4-weights", "its input is float")),
        (
            ao.IntxWeightOnlyConfig(torch.int2, ao.PerGroup(16), ao.MappingType.ASYMMETRIC),
            ("int4-weights", "its input is float"),
        ),
        (ao.IntxWeightOnlyConfig(torch.int6), ("int8-weights", "its input is float")),
        (
            ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(4)),
            ("float", "its weight's groups are not a multiple of 8 long"),
        ),
        (
            ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
            ("int4-weights", "its weight is scaled in groups"),
        ),
        (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerAxis(0)), ("int8", "")),
    ],
)
def test_torchao_weights_from_a_module_and_from_a_file(settings, layer, command, tmp_path):
    model, x = nn.Sequential(nn.Linear(64, 37)).eval(), torch.randn(2, 9, 64)
    ao.quantize_(model, settings)
    program = torch.export.export(model, (x,), dynamic_shapes=({1: Dim.DYNAMIC},))
    torch.export.save(program, tmp_path / "m.pt2")
    assert layers_of(tmp_path / "m.pt2", command, tmp_path) == [layer]
    for engine in (lowbeam.compile(program), lowbeam.load(tmp_path / "layers.lbe"), consumers.fx(program, tmp_path)):
        for other in (x, x[:, :2]):
            assert_same(engine(other), model(other))
    assert_same(consumers.onnx(program, tmp_path)(x), model(x), 0.03)  # MatMulNBits rounds its input to int8


@pytest.mark.parametrize(
    ("shift", "excess", "arithmetic"), [(128, 128, "int8"), (128, 127, "float"), (100, 100, "float")]
)
def test_a_signed_factor_that_is_shifted_to_unsigned(shift, excess, arithmetic, command, tmp_path):
    """As torchao writes it where the processor has VNNI."""

    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.randint(-128, 128, (64, 37), dtype=torch.int8))

        def forward(self, x):
            product = (x.int() + shift).to(torch.uint8).int() @ self.weight.int()
            return (product - self.weight.int().sum(0, keepdim=True, dtype=torch.int32) * excess).float()

    model, x = Shifted(), torch.randint(-128, 128, (9, 64), dtype=torch.int8)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "m.pt2")
    assert [kind for kind, _ in layers_of(tmp_path / "m.pt2", command, tmp_path)] == [arithmetic]
    assert torch.equal(lowbeam.load(tmp_path / "m.pt2")(x), model(x))


def test_torchao_in_bfloat16_with_a_table_and_new_weights():
    def quantized():
        model = nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 32)).bfloat16().eval()
        ao.quantize_(
            model, ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), lambda part, _: hasattr(part, "weight")
        )
        return model

    first, second, ids = quantized(), quantized(), torch.randint(50, (2, 5))
    engine = lowbeam.compile(first, (ids,))
    assert_same(engine(ids), first(ids))
    engine.update_weights(second.state_dict())
    assert_same(engine(ids), second(ids))


def _channels(dtype):
    return torch.tensor([0.5, 0.1, 0.07], dtype=dtype), torch.tensor([0, 3, -5])


def _by_tensor_scale(choose):
    def function(x):
        levels = (*choose(x, -128, 127, 1e-7, torch.int8), -128, 127, torch.int8)
        return decomposed.dequantize_per_tensor.tensor(decomposed.quantize_per_tensor.tensor(x, *levels), *levels)

    return function


def _by_token(choose):
    def function(x):
        levels = (*choose(x, torch.int8), -128, 127, torch.int8)
        return decomposed.dequantize_per_token(decomposed.quantize_per_token(x, *levels), *levels, torch.float32)

    return function


def _by_group(x):
    levels = (torch.tensor([[0.1, 0.3], [0.7, 0.2], [1, 0.5]]), torch.tensor([[0, 1]] * 3), -8, 7, torch.int8, 32)
    return decomposed.dequantize_per_channel_group(
        decomposed.quantize_per_channel_group(x, *levels), *levels, torch.float32
    )


def _affine(mapping, block):
    def function(x):
        levels = ao.choose_qparams_affine(x, mapping, block, torch.int8, -16, 15, zero_point_dtype=torch.int32)
        return ao.dequantize_affine(
            ao.quantize_affine(x, block, *levels, torch.int8, -16, 15), block, *levels, torch.int8
        )

    return function


ROUNDINGS = {
    "per_tensor": lambda x: decomposed.quantize_per_tensor(x, 0.1, 3, 0, 127, torch.uint8),
    "int32": lambda x: decomposed.quantize_per_tensor(x, 0.001, 0, -(2**31), 2**31 - 1, torch.int32),
    "per_channel": lambda x: decomposed.quantize_per_channel(x, *_channels(torch.float32), 0, -100, 100, torch.int8),
    "float64_scales": lambda x: decomposed.quantize_per_channel(x, *_channels(torch.float64), 0, -8, 7, torch.int8),
    "chosen": _by_tensor_scale(decomposed.choose_qparams.tensor),
    "chosen_symmetric": _by_tensor_scale(decomposed.choose_qparams_symmetric.tensor),
    "per_token": _by_token(decomposed.choose_qparams_per_token),
    "per_token_asymmetric": _by_token(decomposed.choose_qparams_per_token_asymmetric),
    "per_group": _by_group,
    "affine": _affine(ao.MappingType.ASYMMETRIC, (1, 16)),
    "affine_unclipped": _affine(ao.MappingType.SYMMETRIC_NO_CLIPPING_ERR, (3, 1)),
    "fake": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 255),
    "fake_per_channel": lambda x: torch.fake_quantize_per_channel_affine(
        x, _channels(torch.float32)[0], _channels(None)[1].int(), 0, -8, 7
    ),
    "zero_before_rounding": lambda x: ((x / 0.1 + 3).round().clamp(0, 15) - 3) * 0.1,
    "zero_after_rounding": lambda x: (((x / 0.1).round() + 3).clamp(0, 15) - 3) * 0.1,
    "fractional_zero": lambda x: ((x / 0.1 + 0.3).round().clamp(0, 15) - 0.3) * 0.1,
    "zero_never_added": lambda x: ((x / 0.1).round().clamp(0, 15) - 3) * 0.1,
}


@pytest.mark.parametrize("name", ROUNDINGS)
def test_each_source_keeps_its_own_rounding_at_ties(name, tmp_path):
    x = torch.arange(-96, 96).view(3, 64) * 0.05
    program = torch.export.export(Function(ROUNDINGS[name]), (x,))
    for consumer in (consumers.cpu, consumers.fx):
        assert_same(consumer(program, tmp_path)(x), ROUNDINGS[name](x), 1e-6)


@pytest.mark.parametrize(
    ("settings", "arithmetic"),
    [
        (
            {
                "input_quant": quant.ShiftedUint8ActPerTensorFloat,
                "weight_quant": quant.ShiftedUint8WeightPerChannelFloat,
            },
            "int8",
        ),
        ({"input_quant": quant.Int8ActPerTensorFixedPoint, "input_bit_width": 3, "weight_bit_width": 2}, "int8"),
        ({"weight_bit_width": 4}, "int4-weights"),
        ({"input_quant": quant.Int8ActPerTensorFloat, "input_bit_width": 12}, "int8-weights"),
    ],
)
def test_brevitas_quantizers_of_other_kinds(settings, arithmetic, command, tmp_path):
    x = torch.randn(2, 5, 19)
    model = calibrated(qnn.QuantConv1d(5, 7, 3, padding=2, dilation=2, **settings), x)
    assert [layer[0] for layer in layers_of(model, command, tmp_path, (x,))] == [arithmetic]
    assert_same(lowbeam.load(tmp_path / "layers.lbe")(x), model(x))


def test_brevitas_is_left_as_it_was_and_must_not_be_training():
    x = torch.randn(2, 3, 16, 16)
    model = calibrated(brevitas_cnn(8), x)
    before = model(x)
    lowbeam.compile(model, (x,))
    assert torch.equal(model(x), before)
    assert not any(getattr(part, "export_mode", False) for part in model.modules())
    with pytest.raises(lowbeam.Error, match=r"call model.eval\(\) first"):
        lowbeam.compile(model.train(), (x,))


class HandQuantized(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.scale = nn.Parameter(torch.randn(6, 8)), nn.Parameter(torch.tensor(0.1))
        self.limit = nn.Parameter(torch.tensor(7.0))

    def forward(self, x):
        return x @ ((self.weight / self.scale).round().clamp(-self.limit, self.limit) * self.scale).T


def test_new_weights_are_quantized_again_or_refused():
    model, x = HandQuantized(), torch.randn(3, 8)
    engine = lowbeam.compile(model, (x,))
    model.weight.normal_(), model.scale.mul_(2)
    with pytest.raises(lowbeam.Error, match="'weight' is quantized with 'scale', and its float values were not kept"):
        engine.update_weights({"scale": model.scale})
    engine.update_weights(model.state_dict())
    assert_same(engine(x), model(x))
    with pytest.raises(lowbeam.Error, match="'limit' is a limit or a zero point of a quantizer"):
        engine.update_weights({"limit": torch.tensor(3.0)})


def test_optimize_follows_a_quantizer_that_changes():
    model, x = HandQuantized(), torch.randn(3, 8)
    optimized = lowbeam.optimize(model)
    for weight in (model.weight, model.scale, model.limit, model.weight):
        assert_same(optimized(x), model(x))
        weight.add_(1)
    assert_same(optimized(x), model(x))


def test_integers_outside_their_stated_range_are_refused():
    model = Function(lambda x: x @ decomposed.dequantize_per_tensor(model.levels, 0.1, 0, -8, 7, torch.int8))
    model.register_buffer("levels", torch.full((8, 8), 9, dtype=torch.int8))
    with pytest.raises(lowbeam.Error, match="the weight 'levels' as 4-bit integers, but it holds larger ones"):
        lowbeam.compile(model, (torch.randn(2, 8),))
