"""`precision=` and `keep_float32=`."""

import lowbeam
import ml_dtypes
import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import assert_same, consumers
from torch import nn


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
        self.net = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=50, use_cache=False, **sizes))
        self.net.embed_tokens.weight.data *= 20000  # their squares are too large for float16

    def forward(self, ids, positions):
        return self.net(ids, position_ids=positions).last_hidden_state


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrowing_halves_the_weights_and_spares_norms_positions_and_kept_modules(dtype, tmp_path):
    model, call = Llama().eval(), (torch.randint(50, (1, 9)), torch.arange(9)[None] + 70001)
    options = {"precision": dtype, "keep_float32": ["net.layers.1.mlp"]}
    lowbeam.export(model, tmp_path / "m.lbe", call, **options)
    stored = {name: tensor.dtype for name, tensor in load_file(tmp_path / "m.lbe").items() if name.endswith("weight")}
    assert stored == {name: torch.float32 if "1.mlp" in name else dtype for name, _ in model.named_parameters()}
    engine, tolerance = lowbeam.load(tmp_path / "m.lbe"), 1e-2 if dtype == torch.float16 else 6e-2
    assert_same(engine(*call), model(*call), tolerance)
    assert_same(consumers.onnx(tmp_path / "m.lbe", tmp_path)(*call), model(*call), tolerance)
    other = Llama().eval()
    engine.update_weights(other.state_dict())
    assert_same(engine(*call), other(*call), tolerance)


def test_keeping_all_in_float32_rounds_only_the_result():
    model, x = (
        nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Tanh(), nn.Linear(8, 8))).bfloat16(),
        torch.randn(3, 8).bfloat16(),
    )
    actual = lowbeam.compile(model, (x,), keep_float32=["*"])(x)
    upcast = lowbeam.compile(model, (x,), precision="float32")(x)
    assert torch.equal(actual, model.float()(x.float()).bfloat16())
    assert torch.equal(upcast, actual)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "precision must be 'float16' or 'bfloat16' or 'float32', not 'int8'"),
        (
            {"keep_float32": ["head"]},
            "keep_float32 has 'head', which names no module that computes anything; one that does is '0'",
        ),
        ({"keep_float32": "0"}, "keep_float32 must be a list of strings, not '0'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(lowbeam.Error, match=message):
        lowbeam.compile(nn.Sequential(nn.Linear(2, 2)), (torch.ones(2),), **options)


def test_a_bfloat16_engine_takes_and_gives_numpy_arrays():
    model, x = nn.Linear(8, 4).bfloat16(), torch.randn(3, 8).bfloat16()
    engine = lowbeam.compile(model, (x,))
    for array in (x.float().numpy(), x.float().numpy().astype(ml_dtypes.bfloat16)):
        assert torch.equal(torch.from_numpy(engine(array)), engine(x).float())
