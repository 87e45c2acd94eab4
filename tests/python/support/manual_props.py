"""What the manual's snippets take for granted: the reader's own models, inputs and files."""

import json
from types import SimpleNamespace

import lowbeam
import numpy as np
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import save_file
from torch import nn

from support import embedders, language_models

WIDTH = 64


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x):
        heads = self.qkv(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn, self.mlp = Attention(), nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU())

    def forward(self, x):
        return x + self.mlp(self.attn(x))


class Model(nn.Module):
    """From [batch, length, 64] to the same."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Layer())

    def forward(self, x):
        return self.layers(x)


class Decoder(nn.Module):
    """From a token and its position, each of shape [1], to logits. It has a cache for 16 positions."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, WIDTH), nn.Linear(WIDTH, 11)
        self.register_buffer("cache", torch.zeros(16, WIDTH))

    def forward(self, token, position):
        self.cache[position] = self.embed(token)
        return self.head(self.cache.sum(0, keepdim=True))


def names():
    """New ones for each page, which may change them."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "one", "two", "sentence"]
    return {
        "lowbeam": lowbeam,
        "torch": torch,
        "Model": Model,
        "model": Model().eval(),
        "example": torch.randn(2, 8, WIDTH),
        "x": torch.randn(3, 8, WIDTH),
        "decoder": Decoder().eval(),
        "token": torch.tensor([1]),
        "pipe": SimpleNamespace(transformer=Model().eval()),
        "classifier": language_models.distilbert(),
        "language_model": language_models.gpt2(),
        "chat_model": language_models.chat_model(),
        "chat_tokenizer": language_models.byte_tokenizer(),
        "sentence_transformer": embedders.tiny(),
        "tokenizer": hf.DistilBertTokenizer(vocab={word: i for i, word in enumerate(words)}),
    }


def write_files(folder):
    """`Model` as a program with a dynamic batch, an engine file and a checkpoint, and inputs for it."""
    model, x = Model().eval(), torch.randn(2, 8, WIDTH)
    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.export.save(program, folder / "model.pt2")
    lowbeam.export(folder / "model.pt2", folder / "model.lbe")
    np.savez(folder / "in.npz", x=x.numpy())
    (folder / "checkpoint").mkdir()
    save_file(model.state_dict(), folder / "checkpoint/shard.safetensors")
    index = {"weight_map": dict.fromkeys(model.state_dict(), "shard.safetensors")}
    (folder / "checkpoint/model.safetensors.index.json").write_text(json.dumps(index))
