"""Continues a text with a pretrained language model's own `generate`, through lowbeam and without it."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Mapping
from typing import Any

import lowbeam
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def generate_twice(model: Any, prompt: Mapping[str, torch.Tensor], count: int) -> list[torch.Tensor]:
    optimized = lowbeam.optimize(model)
    results = []
    for name, generator in [("lowbeam", optimized), ("PyTorch", model)]:
        generator.generate(**prompt, max_new_tokens=2, do_sample=False)  # compiles for the prompt, and for a step
        start = time.perf_counter()
        results.append(generator.generate(**prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False))
        print(f"{name}: {count / (time.perf_counter() - start):.0f} tokens a second")
    print(f"lowbeam compiled {optimized.compile_count} times")
    return results


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--prompt", default="The lighthouse keeper opened the door and")
    parser.add_argument("--tokens", type=int, default=64)
    chosen = parser.parse_args(arguments)

    tokenizer = AutoTokenizer.from_pretrained(chosen.model)
    model = AutoModelForCausalLM.from_pretrained(chosen.model, dtype=torch.float32)
    ours, theirs = generate_twice(model, tokenizer(chosen.prompt, return_tensors="pt"), chosen.tokens)
    agrees = torch.equal(ours, theirs)
    print(f"\n{tokenizer.decode(ours[0])}\n\nThe tokens {'are' if agrees else 'ARE NOT'} PyTorch's.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
