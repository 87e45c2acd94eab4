"""Tiny Hugging Face models, with weights large enough for the context to matter."""

import transformers as hf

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
