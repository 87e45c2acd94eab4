"""The wrapper that `lowbeam.optimize` gives."""

import copy
import pickle

import lowbeam
import pytest
import torch
import transformers as hf
from support import assert_same, language_models
from support.custom_ops import Sandwich
from support.small_models import Function, Tagger, tagger_inputs
from torch import nn


def test_it_keeps_the_modules_attributes_and_compiles_once():
    optimized = lowbeam.optimize(model := Tagger())
    assert isinstance(optimized, Tagger)
    assert (optimized.mix, list(optimized.state_dict()), optimized.compile_count) == (
        model.mix,
        list(model.state_dict()),
        0,
    )
    for size in [(1, 5), (4, 9), (2, 1)]:
        assert_same(optimized(**(inputs := tagger_inputs(*size))), model(**inputs))
    assert optimized.compile_count == 1
    for twin in (copy.deepcopy(optimized), pickle.loads(pickle.dumps(optimized))):
        assert_same(twin.forward(**inputs), model(**inputs))
        assert (twin.compile_count, twin.mix is model.mix) == (1, False)


@pytest.mark.parametrize(
    ("change", "compiles"),
    [
        (lambda model: model[0].weight.data.mul_(2), 1),
        (lambda model: setattr(model[0], "bias", nn.Parameter(torch.ones(4))), 1),
        (lambda model: setattr(model[0], "bias", None), 2),
        (lambda model: setattr(model[1], "negative_slope", 0.5), 2),
        (lambda model: setattr(model[0].weight, "data", model[0].weight.data.t()), 2),
        (lambda model: model.append(nn.Tanh()), 2),
        (lambda model: model[0].register_forward_hook(lambda module, args, result: result + 1), 2),
        (lambda model: setattr(model[2], "weight", model[0].weight), 2),
    ],
)
def test_it_follows_changes_to_the_module(change, compiles):
    optimized = lowbeam.optimize(model := nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(), nn.Linear(4, 4)))
    optimized(x := torch.randn(9, 4))
    change(optimized)
    assert_same(optimized(x), model(x))
    assert optimized.compile_count == compiles


def test_each_path_and_dtype_is_compiled_once():
    model = Function(lambda x: x.squeeze(1) * 2 if x.shape[0] == 1 else x * 3 if x.shape[1] % 2 else x + 1)
    optimized = lowbeam.optimize(model)
    inputs = [torch.randn(1, 3), torch.randn(2, 3), torch.randn(2, 4), torch.randn(2, 4).double(), torch.randn(1, 1)]
    for x in inputs * 2:
        assert_same(optimized(x), model(x))
    assert optimized.compile_count == len(inputs)


def test_a_number_becomes_dynamic_once_it_changes():
    optimized, x = lowbeam.optimize(Function(lambda x, start, scale: x[start:] * scale)), torch.randn(9)
    for start in range(2, 7):
        assert_same(optimized(x, start, start / 3), x[start:] * (start / 3))
    assert optimized.compile_count == 2


@pytest.mark.filterwarnings("ignore::lowbeam.FallbackWarning")
def test_given_sizes_and_partitioning():
    optimized = lowbeam.optimize(model := Sandwich(), {"x": {1: "length"}, "absent": {0: "n"}})
    with pytest.warns(UserWarning, match="1 in PyTorch"):
        optimized(torch.randn(2, 1, 4))
    for size, compiles in [((2, 6), 1), ((3, 6), 2)]:
        assert_same(optimized(x := torch.randn(*size, 4)), model(x))
        assert optimized.compile_count == compiles
    with pytest.raises(lowbeam.Error, match="not supported"):
        lowbeam.optimize(model, require_full_compilation=True)(x)


def test_gradients_are_never_dropped_silently():
    optimized, x = lowbeam.optimize(nn.Linear(2, 2)), torch.ones(3, 2)
    with torch.enable_grad():
        with pytest.raises(lowbeam.Error, match="needs gradients"):
            optimized(x)
        with pytest.warns(UserWarning, match="carry no gradients"):
            optimized.eval()(x)
        with pytest.raises(lowbeam.Error, match="needs gradients"):
            optimized(x.requires_grad_())


def generate(model, batch, length, **options):
    ids = torch.randint(1, 97, (batch, length), generator=torch.Generator().manual_seed(length))
    # Every row is padded, since `generate` leaves out a mask of all ones, and so would make another kind of call.
    mask = (torch.arange(length) > torch.arange(batch)[:, None].clamp(max=length - 2)).long()
    return model.generate(ids, attention_mask=mask, max_new_tokens=7, do_sample=False, **options)


@pytest.mark.parametrize("make", [language_models.llama, pytest.param(language_models.gpt2, marks=pytest.mark.slow)])
def test_generate_takes_two_compiles(make):
    optimized = lowbeam.optimize(model := make())
    for size, options in [((1, 5), {}), ((3, 9), {}), ((1, 2), {}), ((2, 4), {"num_beams": 2})]:
        assert torch.equal(generate(optimized, *size, **options), generate(model, *size, **options))
    optimized.generation_config.top_k = 3  # which the model's forward does not read
    generate(optimized, 1, 5)
    assert optimized.compile_count == 2
    assert torch.equal(generate(optimized, 1, 1), generate(model, 1, 1))


def t5(factor=3.0):
    config = hf.T5Config(
        vocab_size=97, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, initializer_factor=factor
    )
    return hf.T5ForConditionalGeneration(config).eval()


def test_an_encoder_decoders_cache_grows_in_place_and_can_still_branch():
    optimized, prompt = lowbeam.optimize(model := t5(factor=1.0)), torch.randint(97, (2, 5))
    encoded = model.encoder(prompt)

    def step(own, cache, token):
        return own(encoder_outputs=encoded, decoder_input_ids=torch.full((2, 1), token), past_key_values=cache)

    def tensors_of(cache):
        return [x for layer in cache.self_attention_cache.layers for x in (layer.keys, layer.values)]

    ours, theirs = (step(model, None, 0).past_key_values for _ in range(2))
    step(model, ours, 1), step(model, theirs, 1)
    addresses = set()
    for token in range(40):
        assert_same(step(optimized, ours, token).logits, step(model, theirs, token).logits)
        addresses.add(tuple(x.data_ptr() for x in tensors_of(ours)))
    assert len(addresses) == 3  # it outgrows its buffers twice

    branch, before = copy.deepcopy(ours), [x.clone() for x in tensors_of(ours)]
    for layer, shared in zip(branch.self_attention_cache.layers, ours.self_attention_cache.layers, strict=True):
        layer.keys, layer.values = shared.keys, shared.values
    held, other = tensors_of(ours), copy.deepcopy(theirs)
    step(optimized, ours, 3), step(optimized, branch, 4), step(model, theirs, 3), step(model, other, 4)
    assert_same([tensors_of(ours), tensors_of(branch), held], [tensors_of(theirs), tensors_of(other), before])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (language_models.mistral, {}),
        (language_models.llama, {"cache_implementation": "static"}),
        (language_models.llama, {"use_cache": False}),
        (t5, {"decoder_start_token_id": 0}),
    ],
)
def test_generate_with_other_caches(make, options):
    optimized = lowbeam.optimize(model := make())
    for size in [(2, 5), (3, 4)]:
        assert torch.equal(generate(optimized, *size, **options), generate(model, *size, **options))
    assert optimized.compile_count <= 5
