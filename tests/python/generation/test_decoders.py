"""Architectures: each gives transformers' answer, or is refused with the reason."""

import copy
import json

import lowbeam
import pytest
import torch
import transformers as hf
from support import assert_same
from support.language_models import WORDS, assert_agrees, logprobs_of, tiny

LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 32, "factor": 4.0}
LONG_ROPE |= {"short_factor": [1.0] * 4, "long_factor": [3.0] * 4}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gpt2", {}),
        ("gemma2", {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 2}),
        ("gpt_oss", {}),
        ("deepseek_v3", {}),
        ("phimoe", {}),  # its window shows only in its mask
        (
            "llama4_text",
            {"attention_chunk_size": 16, "floor_scale": 4, "intermediate_size_mlp": 48},
        ),  # it counts tokens
        *(pytest.param(name, {}, marks=pytest.mark.slow) for name in ("qwen2", "qwen3_moe", "mistral", "mixtral")),
        *(pytest.param(name, {}, marks=pytest.mark.slow) for name in ("phi3", "gpt_neox", "opt", "gemma3_text")),
    ],
)
def test_an_architecture_gives_transformers_answer(name, changes):
    model = tiny(name, **changes)
    assert_agrees(lowbeam.compile_generator(model), model)


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("bloom", {}, "does not go through transformers' AttentionInterface"),
        ("lfm2", {"layer_types": ["conv", "full_attention"] * 2}, "may make one token's result depend on the other"),
        ("llama", {"rope_parameters": LONG_ROPE}, "writes to its buffer 'model.rotary_emb.inv_freq'"),
        ("llama", {"is_causal": False}, "is not plainly causal"),
    ],
)
def test_a_model_that_would_be_wrong_is_refused(name, changes, reason):
    with pytest.raises(lowbeam.Error, match=f"(?s)cannot be a generator, as .*{reason}.*lowbeam.optimize"):
        lowbeam.compile_generator(tiny(name, **changes))


def test_attention_that_does_more_than_its_arguments_say_is_refused(monkeypatch):
    code = hf.models.llama.modeling_llama
    plain = code.eager_attention_forward
    monkeypatch.setattr(
        code, "eager_attention_forward", lambda m, q, *rest, **kw: plain(m, q.clamp(-8, 8), *rest, **kw)
    )
    with pytest.raises(lowbeam.Error, match="its LlamaAttention computes something other than softmax attention"):
        lowbeam.compile_generator(tiny("llama"))


def test_a_model_that_changes_with_the_length_is_refused():
    model = tiny("llama", num_hidden_layers=1)
    model.model.norm.register_forward_hook(lambda _, __, x: 2 * x if x.size(1) > 100 else x)
    with pytest.raises(lowbeam.Error, match="its code takes another path for 101 tokens"):
        lowbeam.compile_generator(model)


def test_a_checkpoint_without_a_head_is_refused(tmp_path):
    tiny("llama").model.save_pretrained(tmp_path)
    with pytest.raises(lowbeam.Error, match=r"lacks 1 of a LlamaForCausalLM's weights, such as 'lm_head\.weight'"):
        lowbeam.compile_generator(tmp_path)


def test_the_users_model_stays_as_it_was():
    model = tiny("mixtral", num_hidden_layers=1).bfloat16().train()
    before = copy.deepcopy(model)
    generator = lowbeam.compile_generator(model, precision="float32")
    assert (model.training, model.dtype, model.config._attn_implementation) == (True, torch.bfloat16, "eager")
    assert model.config._experts_implementation == before.config._experts_implementation
    assert_agrees(generator, before.eval().float())


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"cache_dtype": "float16"}, 3e-3),
        ({"precision": "bfloat16"}, 4e-2),
        ({"quantize": "int8"}, 4e-2),
        ({"quantize": "int8-weights"}, 4e-2),
        ({"quantize": "int4", "calibration": ["Some text to calibrate with. " * 9]}, 0.4),
        ({"quantize": "int4-weights", "keep_float32": ["model.layers.0"]}, 0.4),
        ({"memory_limit": "8MB"}, 1e-4),
    ],
    ids=str,
)
def test_under_each_option_a_request_gets_the_same_bits_in_any_company(
    options, tolerance, chat_file, chat_model, tmp_path
):
    generator = lowbeam.load_generator(chat_file, **options)
    assert_same(torch.tensor(generator.score(WORDS)), logprobs_of(chat_model, WORDS)[range(99), WORDS[1:]], tolerance)
    prompts, settings = [WORDS[start : 5 * start + 1] for start in range(18)], {"max_new_tokens": 12, "logprobs": 0}
    together = generator.generate(prompts, **settings)
    generator.save(tmp_path / "again.lbe")
    alone = lowbeam.load_generator(tmp_path / "again.lbe", threads=1, cache_dtype=options.get("cache_dtype"))
    assert together == [alone.generate(prompt, prompt_lookup_num_tokens=4, **settings) for prompt in prompts]
    assert together[5].logprobs == generator.score(prompts[5] + together[5].tokens)[-12:]


def test_quantized_experts_do_not_depend_on_the_batch():
    model = tiny("mixtral", hidden_size=64, intermediate_size=64, num_hidden_layers=1)
    generator, prompts = lowbeam.compile_generator(model, quantize="int8"), [WORDS[:80], WORDS[7:9]]
    together = generator.generate(prompts, max_new_tokens=5, logprobs=0)
    assert together == [generator.generate(prompt, max_new_tokens=5, logprobs=0) for prompt in prompts]


def test_remote_code_runs_only_when_asked(chat_model, tmp_path, monkeypatch):
    chat_model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text("raise RuntimeError('it ran')")
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    with pytest.raises(lowbeam.Error, match="comes with Python code of its own"):
        lowbeam.compile_generator(tmp_path)
    with pytest.raises(lowbeam.Error, match="it ran"):
        lowbeam.compile_generator(tmp_path, trust_remote_code=True)


def test_other_sources_are_refused(chat_model, chat_file, tmp_path):
    hf.T5Config().save_pretrained(tmp_path)
    for source, options, message in [
        (tmp_path, {}, "t5 is an encoder-decoder model; use lowbeam.optimize"),
        (chat_model.model, {}, "must be a causal language model .* not LlamaModel"),
        (chat_file, {}, "open it with load_generator"),
        (chat_model, {"opset": 20}, "opset has no meaning"),
        (chat_model, {"tokenizer": 3}, "unlike int"),
    ]:
        with pytest.raises(lowbeam.Error, match=message):
            lowbeam.compile_generator(source, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_pretrained_models_greedy_text_is_transformers(name):
    generator, tokenizer = lowbeam.compile_generator(name, precision="float32"), hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompts = ["The lighthouse keeper", "", " ", "東京は日本の", "Café 🙂🙂🙂", "def fib(n):\n", "Привет, как"]
    if tokenizer.chat_template:
        prompts += [[{"role": "user", "content": text}] for text in ("Why is the sky blue?", "", "Repeat: 你好 🌍")]
    for prompt, result in zip(prompts, generator.generate(prompts, max_new_tokens=40), strict=True):
        is_chat = isinstance(prompt, list)
        ids = (tokenizer.apply_chat_template(prompt, add_generation_prompt=True) if is_chat else tokenizer(prompt))[
            "input_ids"
        ]
        given = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids)).long()} if ids else {}
        expected = model.generate(**given, max_new_tokens=40, do_sample=False)[0, max(len(ids), 1) :].tolist()
        assert (result.tokens, result.text) == (expected, tokenizer.decode(expected, skip_special_tokens=True))
