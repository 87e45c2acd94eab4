"""`calibration=`: 4-bit weights that suit their inputs, and convolutional networks that stay in bytes."""

import logging

import lowbeam
import numpy as np
import onnx
import pytest
import torch
from support import assert_same, consumers
from support.quantized_models import fused_operators, layers_of, relative_error
from torch import nn

BATCH = ({0: "batch"},)


def correlated(rows, width=128):
    """Mostly a few directions, as real activations are."""
    directions = torch.randn(12, width, generator=torch.Generator().manual_seed(0))
    return torch.randn(rows, 12) @ directions + 0.3 * torch.randn(rows, width)


def mlp():
    return nn.Sequential(nn.Linear(128, 192), nn.GELU(), nn.Linear(192, 70))


@pytest.mark.parametrize("scheme", ["int4", "int4-weights"])
def test_calibrated_weights_lose_less_on_other_inputs_of_the_kind(scheme, tmp_path):
    model, x = mlp(), correlated(50)
    plain = lowbeam.compile(model, (x,), dynamic_shapes=BATCH, quantize=scheme)
    calls = [correlated(300), (correlated(7),), {"input": correlated(200).numpy()}]
    engine = lowbeam.compile(model, (x,), dynamic_shapes=BATCH, quantize=scheme, calibration=iter(calls))
    assert relative_error(engine(x), model(x)) < 0.7 * relative_error(plain(x), model(x))
    engine.save(tmp_path / "m.lbe")
    assert torch.equal(lowbeam.load(tmp_path / "m.lbe")(x), engine(x))
    for calibrated in (engine, lowbeam.load(tmp_path / "m.lbe")):
        with pytest.raises(lowbeam.Error, match=r"'0\.weight' cannot be replaced, since the model was calibrated"):
            calibrated.update_weights(mlp().state_dict())


@pytest.mark.parametrize("call", [torch.zeros(1, 128), torch.full((2, 128), torch.nan), torch.ones(1, 128)])
def test_calls_that_say_little_do_no_harm(call):
    model, x = mlp(), torch.randn(20, 128)
    engine = lowbeam.compile(model, (x,), dynamic_shapes=BATCH, quantize="int4", calibration=[call])
    assert relative_error(engine(x), model(x)) < 0.15


def test_a_layer_whose_terms_cancel_gets_the_fifth_bit(tmp_path):
    model, x = nn.Sequential(nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)), torch.randn(99, 64)
    model[0].weight += 1  # so the second layer's inputs are nearly equal
    model[1].weight -= model[1].weight.mean(1, True)
    for calibration, wider in ((None, "0"), ([x], "1")):
        lowbeam.export(model, tmp_path / "m.lbe", (x,), quantize="int4", calibration=calibration)
        assert (
            f'{wider}.weight.integers\\":{{\\"dtype\\":\\"uint8\\",\\"shape\\":[64,64],\\"bits\\":5'.encode()
            in (tmp_path / "m.lbe").read_bytes()
        )


def test_the_command_reads_a_folder_of_calls_and_python_shows_progress(command, tmp_path, caplog):
    model, calls = mlp(), [correlated(40) for _ in range(3)]
    torch.export.save(torch.export.export(model, (calls[0],)), tmp_path / "m.pt2")
    (folder := tmp_path / "calls").mkdir()
    for index, call in enumerate(calls):
        np.save(folder / f"{index}.npy", call.double().numpy())
    (folder / "notes.txt").write_text("not a call")
    command.output(
        "compile", tmp_path / "m.pt2", "--quantize", "int4", "--calibration", folder, "-o", tmp_path / "m.lbe"
    )
    with caplog.at_level(logging.DEBUG, "lowbeam"):
        engine = lowbeam.load(tmp_path / "m.pt2", quantize="int4", calibration=calls)
    assert {"calibrating, call 3 of 3", "rounding weight 2 of 2"} <= set(caplog.messages)
    assert torch.equal(lowbeam.load(tmp_path / "m.lbe")(calls[0]), engine(calls[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": torch.ones(2, 128)}, "must be a list of calls, not Tensor"),
        ({"calibration": []}, "calibration has no calls"),
        ({"calibration": [torch.ones(2, 128), torch.ones(2, 5)]}, r"calibration\[1\]: .*'input'"),
        ({"calibration": [{"x": torch.ones(2, 128)}]}, r"calibration\[0\]: .*no argument named 'x'"),
        ({"calibration": ["absent.npz"]}, r"calibration, in absent\.npz"),
        ({"calibration": [torch.full((2, 128), 1e30)]}, "inputs whose squares overflow"),
        ({"calibration": [torch.ones(2, 128)], "quantize": None}, "has no meaning unless quantize is"),
    ],
)
def test_bad_calibration_is_refused(options, message):
    with pytest.raises(lowbeam.Error, match=message):
        lowbeam.compile(mlp(), (torch.ones(2, 128),), **{"quantize": "int4"} | options)


def layer(inputs, outputs, size=1, activation=nn.ReLU, **settings):
    norm = nn.BatchNorm2d(outputs)
    for statistic in (norm.running_var, norm.weight.data):
        statistic.uniform_(0.5, 2)
    norm.running_mean.normal_(0, 0.1)
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, padding=size // 2, **settings), norm, activation())


class Network(nn.Module):
    def __init__(self, activation=nn.ReLU):
        super().__init__()
        self.stem, self.pool = layer(3, 16, 5), nn.MaxPool2d(3, 2, 1)
        self.block = nn.Sequential(
            layer(16, 32, 1, activation),
            layer(32, 32, 3, activation, groups=32),
            layer(32, 32, 3, activation, groups=4),
            layer(32, 16, 1, nn.Identity, bias=False),
        )
        self.last = layer(16, 24, 3, stride=2)
        self.eval()

    def forward(self, x):
        x = self.pool(self.stem(x))
        return self.last((x + self.block(x)).relu())


IMAGES = {"dynamic_shapes": ({0: "batch", 2: "height"},), "quantize": "int8"}


@pytest.mark.parametrize("activation", [nn.ReLU, nn.SiLU])
def test_a_static_network_keeps_its_answers_and_its_nans(activation, tmp_path):
    model, x = Network(activation), torch.randn(2, 3, 40, 24)
    lowbeam.export(model, tmp_path / "m.lbe", (x,), calibration=[torch.randn(16, 3, 40, 24)], **IMAGES)
    engine = lowbeam.load(tmp_path / "m.lbe")
    assert 1e-3 < relative_error(engine(x), model(x)) < 0.04
    assert relative_error(engine(x), lowbeam.decompose(tmp_path / "m.lbe")(x)) < 0.004
    assert torch.equal(engine(x[:1]), engine(x)[:1])
    x[1, 2, 0, 0] = torch.nan
    assert torch.equal(engine(x).isnan(), model(x).isnan())
    with pytest.raises(lowbeam.Error, match="was calibrated for it"):
        engine.update_weights({"last.0.weight": model.last[0].weight})


def test_a_static_network_passes_bytes_between_its_dense_layers_and_pools(command, tmp_path):
    model, x = Network(), torch.randn(2, 3, 40, 24)
    layers = layers_of(model, command, tmp_path, (x,), calibration=[x], **IMAGES)
    assert [arithmetic for arithmetic, _ in layers] == ["int8", "int8", "float", "float", "int8", "int8"]
    steps = command.run("bench", tmp_path / "layers.lbe", "--seconds", 0, "--profile").stdout.splitlines()
    for module in ("stem.0", "block.2.0", "block.3.0"):
        assert any("matmul" in step and "uint8[" in step and step.endswith(module) for step in steps), module


def test_channels_of_unlike_sizes_share_a_scale_well():
    model, x = nn.Sequential(nn.Conv2d(8, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 1)), torch.randn(4, 8, 20, 20)
    sizes = torch.tensor([40.0] + [1.0] * 31)
    model[0].weight *= sizes.view(-1, 1, 1, 1)
    model[2].weight /= sizes.view(1, -1, 1, 1)
    assert relative_error(lowbeam.compile(model, (x,), quantize="int8", calibration=[x])(x), model(x)) < 0.04


def test_the_first_layer_of_a_large_network_stays_float(command, tmp_path):
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 256, 1), nn.Conv2d(256, 256, 1)), torch.randn(1, 3, 8, 8)
    layers = layers_of(model, command, tmp_path, (x,), quantize="int8", calibration=[x])
    assert [arithmetic for arithmetic, _ in layers] == ["float", "int8", "int8"]


def test_only_convolutions_additions_and_pools_read_the_bytes():
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 1)

        def forward(self, x):
            shared = (8 * self.first(x)).sigmoid()
            return self.second(shared), shared.log()

    model, x = Branches(), torch.randn(2, 3, 9, 9)
    engine = lowbeam.compile(model, (x,), quantize="int8", calibration=[x], keep_float32=["first"])
    assert_same(engine(x)[1], model(x)[1])


@pytest.mark.parametrize("value", [0, torch.nan])
def test_calls_that_give_no_range_are_refused(value):
    x = torch.full((2, 3, 40, 24), float(value))
    with pytest.raises(lowbeam.Error, match="nothing but zeros or NaNs"):
        lowbeam.compile(Network(), (x,), quantize="int8", calibration=[x])


def test_a_kept_convolution_is_exact():
    model, x = Network(), torch.randn(2, 3, 40, 24)
    errors = [
        relative_error(lowbeam.compile(model, (x,), calibration=[x], keep_float32=kept, **IMAGES)(x), model(x))
        for kept in ([], ["stem", "last"], ["*"])
    ]
    assert errors[0] > errors[1] > 1e-5 > errors[2]


def test_a_static_network_is_qdq_in_onnx(tmp_path):
    model, x = Network(), torch.randn(2, 3, 40, 24)
    lowbeam.export(model, tmp_path / "m.onnx", (x,), calibration=[torch.randn(16, 3, 40, 24)], **IMAGES)
    assert {"QuantizeLinear", "DequantizeLinear"} <= {
        node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node
    }
    assert fused_operators(tmp_path / "m.onnx")["QLinearConv"] >= 5
    assert relative_error(consumers.onnx_runtime(tmp_path / "m.onnx")(x)[0], model(x)) < 0.04


def test_a_model_with_state_or_loops_is_calibrated_from_its_first_state():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(64, 64), nn.Linear(64, 64)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return self.head(self.lstm(x)[0]) * self.calls

    model, x = Counter().eval(), torch.randn(9, 2, 64)
    engine = lowbeam.compile(model, (x,), dynamic_shapes=({0: "length"},), quantize="int4", calibration=[x, x])
    assert relative_error(engine(x), model(x)) < 0.15
    assert_same(engine.state()["calls"], torch.ones(()))
