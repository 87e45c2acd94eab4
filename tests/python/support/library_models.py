"""Small versions of the libraries' own models. Each comes with calls of several sizes, and its dynamic shapes."""

import torch
from torch.export import Dim


def lively(model):
    """Default weights give zero biases and nearly uniform attention, which would hide mistakes."""
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.normal_(std=parameter[0].numel() ** -0.5)
        else:
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    return model.eval()


def distilbert(dtype, attention="sdpa"):
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    config = DistilBertConfig(
        vocab_size=99, n_layers=2, dim=48, n_heads=3, hidden_dim=70, attn_implementation=attention
    )
    calls = []
    for batch, length in [(2, 12), (1, 1), (5, 77), (1, 300)]:
        mask = torch.arange(length) <= torch.randint(length, (batch, 1))
        calls.append({"input_ids": torch.randint(99, (batch, length)), "attention_mask": mask.long()})
    sizes = {0: Dim("batch", max=64), 1: Dim("length", max=512)}
    return lively(DistilBertForSequenceClassification(config)).to(dtype), calls, dict.fromkeys(calls[0], sizes)


def distilbert_written_out(dtype):
    return distilbert(dtype, "eager")


def flux(dtype):
    from diffusers import FluxTransformer2DModel

    model = FluxTransformer2DModel(
        in_channels=8, num_layers=1, num_single_layers=1, attention_head_dim=16, num_attention_heads=3,
        joint_attention_dim=20, pooled_projection_dim=12, axes_dims_rope=(4, 6, 6),
    )  # fmt: skip
    calls = [
        {
            "hidden_states": torch.randn(batch, image, 8, dtype=dtype),
            "encoder_hidden_states": torch.randn(batch, text, 20, dtype=dtype),
            "pooled_projections": torch.randn(batch, 12, dtype=dtype),
            "timestep": torch.rand(batch, dtype=dtype),
            "img_ids": torch.randint(32, (image, 3)).float(),
            "txt_ids": torch.zeros(text, 3),
            "return_dict": False,
        }
        for batch, image, text in [(2, 16, 5), (1, 49, 1), (3, 9, 20)]
    ]
    batch, image, text = Dim("batch", max=4), Dim("image", max=256), Dim("text", max=64)
    axes = [{0: batch, 1: image}, {0: batch, 1: text}, {0: batch}, {0: batch}, {0: image}, {0: text}, None]
    return lively(model).to(dtype), calls, dict(zip(calls[0], axes, strict=True))


def swin(dtype):
    """With shifted windows, and a grid that has to be padded."""
    from timm.models.swin_transformer import SwinTransformer

    model = SwinTransformer(img_size=40, embed_dim=16, depths=(2, 2), num_heads=(2, 4), window_size=4, num_classes=7)
    calls = [{"x": torch.randn(batch, 3, 40, 40, dtype=dtype)} for batch in (2, 1, 5)]
    return lively(model).to(dtype), calls, {"x": {0: Dim("batch", max=16)}}
