"""What `torch.compile` adds to an engine's latency, and what `optimize` gains in `generate`. It downloads models."""

from __future__ import annotations

import time
import warnings
from functools import partial
from typing import Any

import lowbeam
import torch
import transformers
import workloads
from turns import Match, one_turn

ROUNDS = 15
TOKENS = 64


def compare_entrances() -> None:
    workload = workloads.distilbert()
    model, call = workload.model.eval(), workload.calls["1x128"]
    runners: dict[str, Any] = {
        "engine": lowbeam.compile(model, kwargs=call),
        "dynamo": torch.compile(model, backend="lowbeam"),
    }
    match = Match({name: partial(one_turn, partial(run, **call)) for name, run in runners.items()}, 4 * ROUNDS)
    print(f"DistilBERT at 1x128: torch.compile takes {match.ratio('dynamo', 'engine'):.3f} of lowbeam.compile's time")


def compare_generation(name: str) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The keeper opened the door and", return_tensors="pt")
    settings = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False, "pad_token_id": 0}
    optimized = lowbeam.optimize(model)

    def seconds(generator: Any) -> float:
        start = time.perf_counter()
        generator.generate(**prompt, **settings)
        return time.perf_counter() - start

    first = seconds(optimized)
    assert torch.equal(optimized.generate(**prompt, **settings), model.generate(**prompt, **settings))
    match = Match({"lowbeam": partial(seconds, optimized), "eager": partial(seconds, model)}, ROUNDS // 2)
    ours, eager = (TOKENS / match.seconds(side) for side in ("lowbeam", "eager"))
    print(
        f"{name}: {ours:.0f} tokens a second, eager {eager:.0f}, {match.ratio('eager', 'lowbeam'):.2f}x; "
        f"{optimized.compile_count} compiles in a first call of {first:.0f} s"
    )


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    compare_entrances()
    for name in ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        compare_generation(name)


if __name__ == "__main__":
    main()
