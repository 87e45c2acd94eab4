"""Full-size models with random weights, and the calls to time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import diffusers
import timm
import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

Call = dict[str, Any]


@dataclass
class Workload:
    model: nn.Module
    calls: dict[str, Call]
    """The calls by label. The first is the example for exporting."""
    sizes: dict[str, Any] | None = None

    def export(self) -> ExportedProgram:
        example = next(iter(self.calls.values()))
        return torch.export.export(
            self.model.eval(), (), example, dynamic_shapes=self.sizes, prefer_deferred_runtime_asserts_over_guards=True
        )


class FirstOutput(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, inputs: dict[str, Tensor]) -> Any:
        return self.net(**inputs, return_dict=False)[0]


class DecodeStep(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, token: Tensor, past: list[tuple[Tensor, Tensor]]) -> Any:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        logits = self.net(input_ids=token, past_key_values=cache, use_cache=True).logits
        return logits, [(layer.keys, layer.values) for layer in cache.layers]


def sentences(batch: int, length: int, shortest: int | None = None) -> Call:
    lengths = torch.linspace(length, shortest or length, batch)
    mask = (torch.arange(length) < lengths[:, None]).long()
    return {"inputs": {"input_ids": torch.randint(1, 1000, (batch, length)) * mask, "attention_mask": mask}}


def on_text(net: nn.Module, calls: dict[str, Call]) -> Workload:
    axes = {0: Dim("batch", max=64), 1: Dim("length", max=512)}
    return Workload(FirstOutput(net), calls, {"inputs": {"input_ids": axes, "attention_mask": axes}})


def distilbert(attention: str = "sdpa") -> Workload:
    net = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig(attn_implementation=attention))
    calls = {"8x128, 56% full": sentences(8, 128, 16), "8x128, full": sentences(8, 128)}
    return on_text(net, calls | {"1x128": sentences(1, 128), "1x16": sentences(1, 16)})


def minilm() -> Workload:
    config = transformers.BertConfig(num_hidden_layers=6, hidden_size=384, intermediate_size=1536)
    return on_text(transformers.BertModel(config), {"16x64": sentences(16, 64), "1x384": sentences(1, 384)})


def gpt2(attention: str = "sdpa") -> Workload:
    config = transformers.GPT2Config(n_layer=6, use_cache=False, attn_implementation=attention)
    return on_text(transformers.GPT2LMHeadModel(config), {"2x128": sentences(2, 128)})


def t5() -> Workload:
    return on_text(transformers.T5EncoderModel(transformers.T5Config()), {"2x256": sentences(2, 256)})


def whisper(attention: str = "sdpa") -> Workload:
    net = transformers.WhisperModel(transformers.WhisperConfig(attn_implementation=attention)).encoder
    return Workload(FirstOutput(net), {"30 s": {"inputs": {"input_features": torch.randn(1, 80, 3000)}}})


def smollm_network(attention: str = "sdpa") -> Any:
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        attn_implementation=attention,
    )
    return transformers.LlamaForCausalLM(config)


def smollm(attention: str = "sdpa") -> Workload:
    return decoding(smollm_network(attention))


def decoding(net: nn.Module) -> Workload:
    """One decoding step with a KV cache, for a model with the sizes of SmolLM2-135M."""
    past = [(torch.randn(1, 3, 128, 64), torch.randn(1, 3, 128, 64)) for _ in range(30)]
    length = {2: Dim("past", max=2047)}
    calls = {"1 token after 128": {"token": torch.tensor([[7]]), "past": past}}
    return Workload(DecodeStep(net), calls, {"token": None, "past": [(length, length)] * 30})


def flux_inputs(dtype: torch.dtype, image: int = 256, text: int = 64) -> dict[str, torch.Tensor]:
    return {
        "hidden_states": torch.randn(1, image, 64, dtype=dtype),
        "encoder_hidden_states": torch.randn(1, text, 4096, dtype=dtype),
        "pooled_projections": torch.randn(1, 768, dtype=dtype),
        "timestep": torch.rand(1, dtype=dtype),
        "img_ids": torch.randint(16, (image, 3)).float(),
        "txt_ids": torch.zeros(text, 3),
    }


def flux(dtype: torch.dtype = torch.float32, image: int = 256, text: int = 64) -> Workload:
    inputs = flux_inputs(dtype, image, text)
    net = diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=1).to(dtype)
    return Workload(FirstOutput(net), {f"{image} + {text} tokens": {"inputs": inputs}})


def vae() -> Workload:
    net = diffusers.AutoencoderKL(
        block_out_channels=(64, 128, 256),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
    )
    return Workload(net.decoder, {"to 128x128": {"sample": torch.randn(1, 4, 32, 32)}})


def lstm() -> Workload:
    net = nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True)
    return Workload(net, {"100 steps": {"input": torch.randn(1, 100, 256)}})


def dcgan() -> Workload:
    net = nn.Sequential(nn.ConvTranspose2d(100, 512, 4), nn.ReLU())
    for channels in 256, 128, 64:
        net.extend([nn.ConvTranspose2d(2 * channels, channels, 4, 2, 1), nn.BatchNorm2d(channels), nn.ReLU()])
    net.extend([nn.ConvTranspose2d(64, 3, 4, 2, 1), nn.Tanh()])
    return Workload(net, {"4 of 64x64": {"input": torch.randn(4, 100, 1, 1)}})


def on_images(name: str, batch: int = 1) -> Workload:
    net = timm.create_model(name)
    for layer in net.modules():
        # Newly initialized batch norms scale some branches by zero, which a compiler could drop.
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.2, 0.5)
            nn.init.normal_(layer.bias, 0, 0.1)
    return Workload(net, {f"{batch}x224x224": {"x": torch.randn(batch, 3, 224, 224)}})


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "DistilBERT": distilbert,
    "FLUX, two blocks": flux,
    "Swin-T": partial(on_images, "swin_tiny_patch4_window7_224"),
    "ResNet-50": partial(on_images, "resnet50"),
    "Whisper-tiny encoder": whisper,
    "SmolLM2-135M": smollm,
    "MiniLM, every token": minilm,
    "DistilGPT-2": gpt2,
    "T5-small encoder": t5,
    "ViT-S": partial(on_images, "vit_small_patch16_224", 4),
    "MobileNetV3": partial(on_images, "mobilenetv3_large_100"),
    "ResNeXt-50": partial(on_images, "resnext50_32x4d"),
    "VAE decoder": vae,
    "DCGAN generator": dcgan,
    "Bidirectional LSTM": lstm,
}
