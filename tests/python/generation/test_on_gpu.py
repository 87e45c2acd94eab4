"""A generator on whichever GPU `gpu.py` gives."""

import lowbeam
import pytest
import torch
from support import assert_same, gpu
from support.language_models import WORDS, assert_agrees, logprobs_of, tiny

pytestmark = pytest.mark.usefixtures("some_gpu")
SLOW = [] if gpu.IS_REAL else pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gemma2", {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 2}),
        ("gpt_oss", {}),
        pytest.param("deepseek_v3", {}, marks=SLOW),
        pytest.param("llama4_text", {"attention_chunk_size": 16, "intermediate_size_mlp": 48}, marks=SLOW),
        *(pytest.param(name, {}, marks=SLOW) for name in ("gpt2", "qwen3_moe", "mixtral", "phi3")),
    ],
)
def test_an_architecture_gives_transformers_answer(name, changes):
    model = tiny(name, num_hidden_layers=2, **changes)
    assert_agrees(lowbeam.compile_generator(model, device="cuda"), model)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"precision": "bfloat16"}, 4e-2),
        pytest.param({"cache_dtype": "float16"}, 3e-3, marks=SLOW),
        pytest.param({"quantize": "int8-weights", "precision": "float16"}, 4e-2, marks=SLOW),
        pytest.param({"quantize": "int8"}, 4e-2, marks=SLOW),
    ],
    ids=str,
)
def test_options(options, tolerance, chat_file, chat_model):
    assert_agrees(lowbeam.load_generator(chat_file, device="cuda", **options), chat_model, tolerance)


def test_a_long_context_is_split_among_blocks():
    prompt = (WORDS * 3)[:270]
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    model = tiny("llama", num_hidden_layers=1, max_position_embeddings=4096, **heads)
    result = lowbeam.compile_generator(model, device="cuda").generate(prompt, max_new_tokens=6, logprobs=0)
    rows = logprobs_of(model, prompt + result.tokens)[len(prompt) - 1 : -1]
    assert_same(torch.tensor(result.logprobs), rows.max(-1).values, 1e-3)


def test_the_cache_is_taken_at_once_and_a_full_one_makes_requests_wait(chat_file):
    with pytest.raises(lowbeam.Error, match=r"cache_limit is .* of the GPU's memory"):
        lowbeam.load_generator(chat_file, device="cuda", cache_limit="900GB")
    generator = lowbeam.load_generator(chat_file, device="cuda", cache_limit="70KB")
    prompts = [WORDS[start : start + 3] for start in range(4)]
    expected = lowbeam.load_generator(chat_file).generate(prompts, max_new_tokens=2)
    assert [each.tokens for each in generator.generate(prompts, max_new_tokens=2)] == [each.tokens for each in expected]


@gpu.only_simulated
def test_a_step_of_decoding_is_one_replay(chat_file):
    stream = lowbeam.load_generator(chat_file, device="cuda").stream(WORDS[:3], max_new_tokens=20)
    for _ in range(6):
        next(stream)
    names = ("replays", "launches", "matmuls", "uploads")
    earlier = list(map(gpu.simulated_count, names))
    next(stream)
    replays, launches, matmuls, uploads = (gpu.simulated_count(n) - old for n, old in zip(names, earlier, strict=True))
    assert (replays, launches + matmuls <= 1, uploads) == (1, True, 1)  # the logits may be at a new address
