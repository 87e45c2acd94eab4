"""Tiny models of sentence-transformers."""

import string
import tempfile

import sentence_transformers as st
import torch
import transformers as hf
from sentence_transformers.sentence_transformer import modules

from support import language_models

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
WORDS += [f"##{letter}" for letter in string.ascii_lowercase]
PROMPTS = {"query": "ask: ", "document": "the text is: "}


def tiny(model_type="bert", pooling="mean", *, include_prompt=True, after=None, **settings):
    torch.manual_seed(0)
    tokenizer = hf.BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)})
    sizes = language_models.DECODER | {"max_position_embeddings": 80, "head_dim": 8, "num_hidden_layers": 1}
    with tempfile.TemporaryDirectory() as folder:
        hf.AutoModel.from_config(hf.AutoConfig.for_model(model_type, **sizes)).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        encoder = modules.Transformer(folder, max_seq_length=48)
    stages = [encoder, modules.Pooling(32, pooling, include_prompt=include_prompt)]
    stages += [modules.Normalize()] if after is None else after
    return st.SentenceTransformer(modules=stages, device="cpu", **{"prompts": dict(PROMPTS)} | settings).eval()
