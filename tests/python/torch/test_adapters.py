"""The LoRA calls of PEFT and diffusers, and the methods of such models that are not `forward`."""

import copy
import functools

import diffusers
import lowbeam
import peft
import pytest
import torch
import transformers as hf
from support import arithmetic_in_pytorch, assert_same, language_models
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:Already found a `peft_config`")


def lora(*targets, **settings):
    return peft.LoraConfig(r=4, target_modules=list(targets), init_lora_weights=False, **settings)


@pytest.mark.parametrize("settings", [{}, {"use_dora": True}], ids=["lora", "dora"])
@pytest.mark.parametrize("backend", ["optimize", "compile"])
def test_pefts_calls(backend, settings):
    torch.compiler.reset()
    model = peft.get_peft_model(nn.Sequential(nn.Linear(80, 80), nn.ReLU()), lora("0", **settings)).eval()
    fast = lowbeam.optimize(model) if backend == "optimize" else torch.compile(model, backend="lowbeam")
    x, layer = torch.randn(2, 80), model.base_model.model[0]
    changes = [
        lambda: None,
        model.merge_adapter,
        model.unmerge_adapter,
        lambda: layer.set_scale("default", 0.3),
        lambda: (model.add_adapter("other", lora("0")), model.eval()),
        lambda: model.set_adapter("other"),
        model.base_model.disable_adapter_layers,
        model.base_model.enable_adapter_layers,
        model.merge_and_unload,
    ]
    for change in changes:
        change()
        assert_same(fast(x), model(x))


def flux():
    sizes = {"in_channels": 16, "attention_head_dim": 16, "joint_attention_dim": 24, "pooled_projection_dim": 12}
    model = diffusers.FluxTransformer2DModel(
        num_layers=1, num_single_layers=0, num_attention_heads=2, axes_dims_rope=(4, 6, 6), **sizes
    )
    inputs = {
        "hidden_states": torch.randn(1, 6, 16),
        "encoder_hidden_states": torch.randn(1, 5, 24),
        "pooled_projections": torch.randn(1, 12),
        "timestep": torch.rand(1),
        "img_ids": torch.rand(6, 3),
        "txt_ids": torch.rand(5, 3),
    }
    model.add_adapter(lora("to_q", "to_v", "proj_out"), "a")
    return model.eval(), inputs


def test_a_new_strength_exports_only_once():
    model, inputs = flux()
    fast = lowbeam.optimize(model)
    for strength, compiles in [(1.0, 1), (0.5, 2), (0.8, 2), (0.0, 2), (1.0, 2)]:
        fast.set_adapters(["a"], [strength])
        assert_same(fast(**inputs).sample, model(**inputs).sample)
        assert fast.compile_count == compiles
    for scale, compiles in [(0.7, 3), (0.4, 4), (0.9, 4)]:
        inputs["joint_attention_kwargs"] = {"scale": scale}
        assert_same(fast(**inputs).sample, model(**inputs).sample)
        assert fast.compile_count == compiles


@pytest.mark.slow
def test_diffusers_calls():
    model, inputs = flux()
    fast = lowbeam.optimize(model)
    changes = [
        lambda: None,
        lambda: fast.fuse_lora(lora_scale=0.6),
        fast.unfuse_lora,
        lambda: (fast.add_adapter(lora("to_k"), "b"), fast.eval()),
        lambda: fast.set_adapters(["a", "b"], [0.3, 0.9]),
        fast.disable_lora,
        fast.enable_lora,
        lambda: fast.delete_adapters("a"),
        fast.unload_lora,
        fast.fuse_qkv_projections,
    ]
    for change in changes:
        change()
        assert_same(fast(**inputs).sample, model(**inputs).sample)


def test_a_vaes_methods_are_compiled():
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2).eval()
    fast, z = lowbeam.optimize(vae), torch.randn(1, 4, 8, 8)
    assert_same(image := fast.decode(z).sample, vae.decode(z).sample)
    assert_same(fast.encode(image).latent_dist.mean, vae.encode(image).latent_dist.mean)
    assert not arithmetic_in_pytorch(lambda: (fast.decode(z), fast.encode(image)))
    assert arithmetic_in_pytorch(lambda: vae.decode(z))


def t5():
    config = hf.T5Config(vocab_size=97, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, initializer_factor=3.0)
    return hf.T5ForConditionalGeneration(config), torch.randint(1, 97, (2, 5)), {"decoder_start_token_id": 0}


def whisper():
    layers = {
        f"{side}_{what}": n
        for side in ("encoder", "decoder")
        for what, n in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 32)]
    }
    tokens = {
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "decoder_start_token_id": 1,
        "begin_suppress_tokens": None,
    }
    config = hf.WhisperConfig(vocab_size=97, d_model=16, num_mel_bins=8, max_source_positions=10, **layers, **tokens)
    return hf.WhisperForConditionalGeneration(config), torch.randn(2, 8, 20), {}


def llama_with_lora():
    config = lora("q_proj", "v_proj", task_type="CAUSAL_LM")
    return peft.get_peft_model(language_models.llama(), config), torch.randint(1, 97, (2, 5)), {}


@pytest.mark.parametrize("make", [t5, *(pytest.param(f, marks=pytest.mark.slow) for f in (whisper, llama_with_lora))])
def test_all_that_generate_calls_is_compiled(make):
    model, prompt, settings = make()
    fast, settings = lowbeam.optimize(model.eval()), settings | {"max_new_tokens": 4, "do_sample": False}
    assert torch.equal(fast.generate(prompt, **settings), model.generate(prompt, **settings))
    compiles = fast.compile_count
    assert not arithmetic_in_pytorch(lambda: fast.generate(prompt, **settings))
    assert fast.compile_count == compiles


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.gate = nn.Linear(4, 4), Gate()

    def stream(self, x):
        for _ in range(2):
            yield (x := self.layer(x))

    def gated(self, x):
        return self.gate(x)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x) if x.sum() > 0 else x


def test_generators_and_submodules_that_do_not_export():
    fast, x = lowbeam.optimize(model := Streaming().eval()), torch.ones(2, 4)
    assert_same(list(fast.stream(x)), list(model.stream(x)))
    with pytest.warns(lowbeam.FallbackWarning, match="Python code of Gate in PyTorch.*depends on a tensor's values"):
        assert_same(fast.gated(x), model.gated(x))
    assert_same(fast.gated(-x), -x)
    assert not arithmetic_in_pytorch(lambda: (list(fast.stream(x)), fast.gated(x)))


def test_forward_can_be_patched_and_has_no_hooks():
    fast, x = lowbeam.optimize(model := nn.Linear(4, 4)), torch.randn(2, 4)
    plain, inner = copy.deepcopy(model)(x), fast.forward
    fast.forward = lambda x: inner(x) * 2
    fast.register_forward_hook(lambda module, args, y: y + 1)
    assert_same([fast(x), fast.forward(x), inner(x), model(x)], [plain * 2 + 1, plain * 2, plain, plain * 2 + 1])


def test_a_copy_of_a_patched_wrapper_has_its_own_weights():
    fast, x = lowbeam.optimize(nn.Linear(4, 4)), torch.randn(2, 4)
    fast.forward = functools.wraps(fast.forward)(functools.partial(lambda inner, x: inner(x) * 2, fast.forward))
    twin = copy.deepcopy(fast)
    twin.weight.zero_()
    assert_same(twin(x), twin.bias.expand(2, 4) * 2)
