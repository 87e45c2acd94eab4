"""Embedders, against sentence-transformers."""

import pickle
import random
import sys

import lowbeam
import numpy as np
import pytest
import sentence_transformers as st
import torch
from lowbeam._embedding import embedder as embedding
from sentence_transformers.sentence_transformer import modules
from support import output_of
from support.embedders import tiny

TEXTS = ["a cat", "", "  The DOG barks at\nnine ", "Größe 你好 🌍", "[SEP] a", "b" * 30]
USE = """import sys, lowbeam, numpy
numpy.save(sys.argv[2], lowbeam.load_embedder(sys.argv[1]).encode_query(sys.argv[3:]))
assert "torch" not in sys.modules"""


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tiny("bert", "cls", after=[modules.Dense(32, 12)], default_prompt_name="query"),
        lambda: tiny("mpnet", "mean", include_prompt=False, truncate_dim=20),
        lambda: tiny("qwen3", "lasttoken"),
        lambda: tiny("distilbert", ["max", "weightedmean", "mean_sqrt_len_tokens"], after=[]),
    ],
    ids=["cls", "without the prompt", "last token", "several poolings"],
)
def test_it_gives_what_the_model_gives(make):
    embedder = lowbeam.compile_embedder(model := make())
    assert (embedder.dimension, embedder.max_seq_length) == (model.get_embedding_dimension(), 48)
    for options in {}, {"prompt_name": "document"}, {"prompt": "so"}, {"truncate_dim": 5, "normalize_embeddings": True}:
        assert_close(embedder.encode(TEXTS, **options), model.encode(TEXTS, **options))
    assert_close(embedder.encode_query("a cat"), model.encode_query("a cat"))
    assert_close(embedder.encode_document([""]), model.encode_document([""]))


def test_many_texts_keep_their_order_and_are_batched_by_length(embedder, embedding_model, monkeypatch):
    chance, masks, padded = random.Random(0), [], embedder.inputs.padded
    texts = [" ".join(chance.choices("abcdefg", k=chance.randrange(45))) for _ in range(700)]
    monkeypatch.setattr(embedding, "_WINDOW", 500)
    monkeypatch.setattr(embedding, "BATCH_TOKENS", 256)
    monkeypatch.setattr(embedder.inputs, "padded", lambda x: masks.append(padded(x)["attention_mask"]) or padded(x))
    assert_close(embedder.encode(iter(texts)), embedding_model.encode(texts))
    assert sum(mask.sum() for mask in masks) > 0.9 * sum(mask.size for mask in masks)
    assert embedder.encode([]).shape == (0, 32)


def test_a_long_text_is_cut_with_a_warning(embedder, embedding_model):
    with pytest.warns(UserWarning, match="1 of 2 texts were cut to the model's 48 tokens"):
        assert_close(embedder.encode(texts := ["a b " * 100, "c"]), embedding_model.encode(texts))


def test_the_command_tells_an_embedder_whose_file_needs_no_torch(embedding_model, command, tmp_path):
    embedding_model.save(str(tmp_path / "model"))
    assert command.run("compile", tmp_path / "model", "-o", tmp_path / "e.lbe").returncode == 0
    output_of(sys.executable, "-c", USE, tmp_path / "e.lbe", tmp_path / "out.npy", *TEXTS)
    assert_close(np.load(tmp_path / "out.npy"), embedding_model.encode_query(TEXTS))


def test_it_is_pickled_and_takes_options(embedder, embedder_file):
    expected = embedder.encode(TEXTS)
    assert_close(pickle.loads(pickle.dumps(embedder)).encode(TEXTS), expected)
    assert 0 < np.abs(lowbeam.load_embedder(embedder_file, precision="bfloat16").encode(TEXTS) - expected).max() < 0.05


def test_it_is_quantized_with_text():
    model = tiny(after=[modules.Dense(32, 256), modules.Dense(256, 256), modules.Normalize()])
    found = lowbeam.compile_embedder(model, quantize="int4", calibration=["a cat\nthe dog", "b c d"]).encode(TEXTS)
    assert 0.9 < (found * model.encode(TEXTS)).sum(1).min() < 0.99999


class MeanWithPadding(torch.nn.Module):
    def forward(self, features):
        return features | {"sentence_embedding": features["token_embeddings"].mean(1)}


def test_a_model_that_would_be_wrong_is_refused():
    with pytest.raises(lowbeam.Error, match="in a padded batch, its embeddings change"):
        lowbeam.compile_embedder(tiny(after=[MeanWithPadding()]))
    (model := tiny())[0].query_length = 9
    with pytest.raises(lowbeam.Error, match=r"its input_ids for .* are not what its tokenizer alone gives"):
        lowbeam.compile_embedder(model)
    static = modules.StaticEmbedding(model.tokenizer, embedding_dim=4)
    with pytest.raises(lowbeam.Error, match="it starts with a StaticEmbedding"):
        lowbeam.compile_embedder(st.SentenceTransformer(modules=[static]))


@pytest.mark.parametrize(
    ("texts", "options", "complaint"),
    [
        (["a", None], {}, r"texts\[1\] must be a string, not None"),
        (b"a", {}, "texts must be a string or a list of strings, not bytes"),
        (["\ud800"], {}, r"texts\[0\] is not valid Unicode"),
        ("a", {"prompt_name": "x"}, r"no prompt named 'x'; it has \['query', 'document'\]"),
        ("a", {"truncate_dim": 33}, "between 1 and 32 numbers, not 33"),
    ],
)
def test_bad_input_is_named(embedder, texts, options, complaint):
    with pytest.raises(lowbeam.Error, match=complaint):
        embedder.encode(texts, **options)


def test_another_kind_of_file_is_refused(chat_file):
    with pytest.raises(lowbeam.Error, match="is not an embedder; make one with compile_embedder"):
        lowbeam.load_embedder(chat_file)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "sentence-transformers/all-mpnet-base-v2"],
)
def test_pretrained_models(name):
    texts = [*TEXTS, "The quick brown fox jumps over the lazy dog. " * 80]
    expected = st.SentenceTransformer(name, device="cpu").encode(texts)
    assert np.abs(lowbeam.compile_embedder(name).encode(texts) - expected).max() < 1e-5
