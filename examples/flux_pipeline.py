"""Puts lowbeam into a diffusers pipeline by one assignment. The models are small and random, so the image is noise.

With `FluxPipeline.from_pretrained(...)` and a prompt, that assignment stays the same.
"""

from __future__ import annotations

import sys
from typing import Any

import lowbeam
import torch
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, FluxPipeline, FluxTransformer2DModel

TOLERANCE = 1e-4
RESOLUTIONS = [(32, 32), (48, 64)]


def small_pipeline() -> Any:
    transformer = FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=24,
        pooled_projection_dim=12,
        guidance_embeds=True,
        axes_dims_rope=(4, 6, 6),
    )
    vae = AutoencoderKL(block_out_channels=(8,), norm_num_groups=2, shift_factor=0.0)
    no_text_models = dict.fromkeys(("text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2"))
    scheduler = FlowMatchEulerDiscreteScheduler()
    return FluxPipeline(scheduler=scheduler, vae=vae.eval(), transformer=transformer.eval(), **no_text_models)


def draw(pipe: Any, height: int, width: int) -> torch.Tensor:
    seeded = torch.Generator().manual_seed(0)
    image: torch.Tensor = pipe(
        prompt_embeds=torch.randn(1, 7, 24, generator=seeded),
        pooled_prompt_embeds=torch.randn(1, 12, generator=seeded),
        height=height,
        width=width,
        num_inference_steps=3,
        generator=seeded,
        output_type="pt",
    ).images
    return image


def main() -> int:
    pipe = small_pipeline()
    pipe.set_progress_bar_config(disable=True)
    expected = [draw(pipe, *resolution) for resolution in RESOLUTIONS]

    pipe.transformer = lowbeam.optimize(pipe.transformer)

    images = [draw(pipe, *resolution) for resolution in RESOLUTIONS]
    difference = max(float((ours - theirs).abs().max()) for ours, theirs in zip(images, expected, strict=True))
    print(f"Drew at {RESOLUTIONS} with {pipe.transformer.compile_count} compile, within {difference:.1e} of PyTorch")
    return int(not difference <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
