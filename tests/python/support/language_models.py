"""Tiny Hugging Face models, with weights large enough for the context to matter."""

import tokenizers
import torch
import transformers as hf

from support import assert_same

TEXT = {"vocab_size": 97, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.3}
DECODER = TEXT | {"intermediate_size": 48, "num_key_value_heads": 2, "eos_token_id": None, "pad_token_id": 0}


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(**TEXT, bos_token_id=1, eos_token_id=None, pad_token_id=0)).eval()


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)).eval()


def mistral():
    return hf.MistralForCausalLM(hf.MistralConfig(**DECODER, sliding_window=8)).eval()


def distilbert():
    return hf.DistilBertForSequenceClassification(hf.DistilBertConfig(**TEXT, hidden_dim=48)).eval()


TINY = DECODER | {"num_hidden_layers": 4, "head_dim": 8, "max_position_embeddings": 128, "sliding_window": 6}
TINY |= {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16, "ffn_dim": 48, "word_embed_proj_dim": 32}
TINY |= {"num_local_experts": 4, "num_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 2, "bos_token_id": 1}
TINY |= {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 12, "qk_rope_head_dim": 8, "qk_nope_head_dim": 4, "v_head_dim": 6}


def tiny(model_type, **changes):
    """A decoder of any of transformers' architectures, with random norms, biases and sinks too."""
    torch.manual_seed(0)
    usual = hf.AutoConfig.for_model(model_type)
    sizes = TINY | (LATENT | {"num_key_value_heads": 4} if hasattr(usual, "kv_lora_rank") else {})
    sizes = {
        name: size
        for name, size in sizes.items()
        if hasattr(usual, name) and not isinstance(getattr(type(usual), name, None), property)
    }
    config = hf.AutoConfig.for_model(model_type, **sizes | changes)
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.2 * torch.randn_like(weight) * (weight.dim() == 1)
    return model


WORDS = torch.randint(3, 97, (100,), generator=torch.Generator().manual_seed(0)).tolist()


def logprobs_of(model, tokens):
    return model(torch.tensor([tokens]), use_cache=False).logits[0].float().log_softmax(-1)


def assert_agrees(generator, model, tolerance=1e-3):
    prompts = [WORDS[:1], WORDS[:40], WORDS[:35] + WORDS[50:90]]
    for prompt, result in zip(prompts, generator.generate(prompts, max_new_tokens=9, logprobs=0), strict=True):
        rows = logprobs_of(model, prompt + result.tokens)[len(prompt) - 1 : -1]
        assert_same(torch.tensor(result.logprobs), rows[range(9), result.tokens], tolerance)
        assert_same(torch.tensor(result.logprobs), rows.max(-1).values, tolerance)
    assert_same(torch.tensor(generator.score(WORDS)), logprobs_of(model, WORDS)[range(99), WORDS[1:]], tolerance)


CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "{% if tools %}{{ tools | tojson }}{% endif %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def byte_tokenizer():
    """It has a token for each byte, so that characters span tokens, and three special tokens."""
    special = ["<|pad|>", "<|start|>", "<|end|>"]
    words = [*special, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({word: index for index, word in enumerate(words)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    names = dict(zip(("pad_token", "bos_token", "eos_token"), special, strict=True))
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHAT_TEMPLATE, **names)


def chat_model():
    """For `byte_tokenizer`."""
    return tiny(
        "llama",
        vocab_size=259,
        hidden_size=64,
        intermediate_size=128,
        head_dim=16,
        num_hidden_layers=2,
        tie_word_embeddings=True,
        initializer_range=0.15,
    )
