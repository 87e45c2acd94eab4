"""Tiny versions of deployed architectures, as .pt2 files given to the native command."""

import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from support import assert_same, consumers
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.slow

LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = LAYERS | {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}
DECODER = TEXT | {"num_key_value_heads": 2}


def tokens(batch, length):
    return (torch.randint(3, 99, (batch, length)),)


def text(name, **settings):
    model = hf.AutoModel.from_config(hf.AutoConfig.for_model(name, **settings))
    return model, [tokens(2, 12), tokens(3, 7), tokens(1, 21)]


def images(model, *sides):
    return model, [(torch.randn(2 + i, 3, side, side),) for i, side in enumerate(sides)]


def hf_vision(name, *sides, head=hf.AutoModel, **settings):
    return images(head.from_config(hf.AutoConfig.for_model(name, **settings)), *sides)


def timm_vision(name, *sides, **settings):
    return images(timm.create_model(name, num_classes=9, **settings), *sides)


def sound(name, **settings):
    model = hf.AutoModel.from_config(hf.AutoConfig.for_model(name, **settings))
    return model, [(torch.randn(2, 800),), (torch.randn(3, 640),)]


def torchvision_swin():
    from torchvision.models.swin_transformer import SwinTransformer

    return images(SwinTransformer([4, 4], 16, [2, 2], [2, 4], [4, 4], num_classes=9), 48, 48)


def vocoder():
    config = hf.SpeechT5HifiGanConfig(
        model_in_dim=8, upsample_initial_channel=32, upsample_rates=[4, 3], upsample_kernel_sizes=[8, 7]
    )
    return hf.SpeechT5HifiGan(config), [(torch.randn(2, 11, 8),), (torch.randn(3, 6, 8),)]


ARCHITECTURES = {
    "mamba": lambda: (text("mamba", **TEXT, state_size=4)[0], [tokens(2, 6), tokens(3, 6)]),
    "qwen2_moe": lambda: text(
        "qwen2_moe",
        **DECODER,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=16,
        shared_expert_intermediate_size=16,
    ),
    "bloom": lambda: text("bloom", vocab_size=99, hidden_size=32, n_layer=2, n_head=4, use_cache=False),
    "fnet": lambda: text("fnet", **TEXT),
    "segformer": lambda: hf_vision(
        "segformer",
        64,
        64,
        head=hf.AutoModelForSemanticSegmentation,
        hidden_sizes=[8, 16, 24, 32],
        depths=[1] * 4,
        num_attention_heads=[1, 2, 2, 4],
        decoder_hidden_size=16,
    ),
    "efficientnet": lambda: timm_vision("tf_efficientnet_b0", 75, 75),
    "torchvision_swin": torchvision_swin,
    "maxvit": lambda: timm_vision("maxvit_pico_rw_256", 64, 64, img_size=64),
    "wavlm": lambda: sound(
        "wavlm",
        **LAYERS,
        conv_dim=(16, 16),
        conv_kernel=(10, 3),
        conv_stride=(5, 2),
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4,
    ),
    "hifigan": vocoder,
}


class Tensors(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        result = self.model(x)
        return [
            leaf
            for leaf in tree_leaves(dict(result) if isinstance(result, dict) else result)
            if isinstance(leaf, torch.Tensor)
        ]


def exported(name):
    model, calls = ARCHITECTURES[name]()
    model = Tensors(model).eval().requires_grad_(False)
    for parameter in model.parameters():  # libraries start with zeros and ones, which would hide mistakes
        parameter.add_(0.03 * torch.randn_like(parameter))
    varies = [len({call[0].shape[axis] for call in calls}) > 1 for axis in range(calls[0][0].dim())]
    sizes = {axis: Dim.DYNAMIC for axis, is_dynamic in enumerate(varies) if is_dynamic}
    return model, calls, torch.export.export(model, calls[0], dynamic_shapes=(sizes,))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_cuda_engine_gives_pytorchs_answer(name, command, tmp_path):
    model, calls, program = exported(name)
    run = consumers.cuda(program, tmp_path)
    for call in [*calls, calls[0]]:
        assert_same(run(*call), model(*call), 2e-4)
    consumers.check_with_nvrtc(program, command, tmp_path)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_command_gives_pytorchs_answer(name, command, tmp_path):
    model, calls, program = exported(name)
    torch.export.save(program, tmp_path / "m.pt2")
    command.output("compile", tmp_path / "m.pt2", "-o", tmp_path / "m.lbe")
    for (x,) in calls:
        save_file({"x": x}, tmp_path / "in.safetensors")
        command.output(
            "run", tmp_path / "m.lbe", "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors"
        )
        results = load_file(tmp_path / "out.safetensors")
        assert_same([results[f"output_{i}"] for i in range(len(results))], model(x), 2e-4)
