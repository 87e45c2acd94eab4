"""The kernels of lowbeam's own, on whichever GPU `gpu.py` gives: that each is chosen, and that its answer is right."""

import lowbeam
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, consumers, gpu
from support.small_models import Function
from torch import nn

pytestmark = pytest.mark.usefixtures("some_gpu")
HALVES = [torch.float16, torch.bfloat16]
FLOATS = [torch.float32, *HALVES]


@pytest.fixture
def check(command, tmp_path):
    def check(model, calls, expected=None, tolerance=None, **options):
        """Compiles for the first two calls, compares all, and returns the kernels that each ran."""
        model = model if isinstance(model, nn.Module) else Function(model)
        engine = lowbeam.compile(model, examples=calls[:2], device="cuda", **options)
        engine.save(tmp_path / "saved.lbe")
        consumers.check_with_nvrtc(tmp_path / "saved.lbe", command, tmp_path)
        expected = expected(tmp_path / "saved.lbe") if expected else model
        for call in calls:
            assert_same(gpu.back(engine(*gpu.there(call))), expected(*call), tolerance)
        return [[name for name, _ in engine._native.profile(list(call))] for call in calls]

    return check


def in_float32(function):
    """Eager's half precision on a CPU rounds more often than an engine does."""

    def run(*arguments):
        wide = [x.float() if x.is_floating_point() else x for x in arguments]
        return function(*wide).to(arguments[0].dtype)

    return lambda _: run


@pytest.mark.parametrize("dtype", HALVES)
def test_attention_with_every_kind_of_mask(dtype, check):
    def attend(q, k, v, sees, bias):
        def attention(mask=None, **settings):
            return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **settings)

        scores = q[:, :2] @ k.mT / 4
        return (
            attention(),
            attention(is_causal=True),
            attention(sees),
            attention(sees[:, :, :1]),
            attention(bias.masked_fill(~sees, -torch.inf)),
            attention(bias.masked_fill(~sees, torch.finfo(dtype).min)),
            attention(bias.float().masked_fill(~sees, -5e4)),
            scores.masked_fill(~sees, -torch.inf).softmax(-1) @ v,
        )

    def example(batch, queries, keys):
        sees = torch.rand(batch, 1, queries, keys) > 0.4
        sees[0, 0, 0] = False
        q, k, v = torch.randn(batch, 6, queries, 16), torch.randn(batch, 2, keys, 16), torch.randn(batch, 2, keys, 8)
        return q.to(dtype), k.to(dtype), v.to(dtype), sees, torch.randn(queries, keys).to(dtype)

    calls = [example(2, 5, 11), example(3, 9, 16), example(1, 1, 7), example(2, 3, 1), example(1, 70, 131)]
    kernels = check(attend, [*calls, example(2, 1, 600)])
    assert [each.count("flash_attention") for each in kernels] == [8, 8, 0, 8, 8, 0]
    assert [each.count("attention_merge") for each in kernels] == [0, 0, 0, 0, 0, 7]  # a causal query sees one key


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo(torch.bfloat16).min])
def test_tiles_that_a_mask_hides_are_skipped(hidden, check):
    def attend(q, k, v, sees):
        return F.scaled_dot_product_attention(q, k, v, torch.where(sees, 0, hidden).to(q.dtype))

    def expected(q, k, v, sees):
        return attend(q.float(), k.float().nan_to_num(), v.float(), sees).bfloat16()

    q, k, v = torch.randn(3, 2, 150, 16).bfloat16()
    sees = torch.ones(2, 150, 150).tril().bool()
    sees[0, :, 64:128] = sees[1, :, :70] = False  # the second has rows that see nothing
    k[0, 64:128] = torch.nan  # which would spread, if they were read
    check(attend, [(q, k, v, sees)], lambda _: expected)


@pytest.mark.parametrize(("depth", "width"), [(12, 12), (7, 5), (40, 64), (128, 128), (256, 136)])
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_with_heads_of_any_size(depth, width, is_causal, check):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    sizes = [(66, 130), (130, 65), (1, 300), *[(700, 1000)] * gpu.IS_REAL]
    shapes = [[(queries, depth), (keys, depth), (keys, width)] for queries, keys in sizes]
    calls = [tuple(torch.randn(1, 2, *shape).half() for shape in each) for each in shapes]
    assert check(attend, calls, in_float32(attend), 3e-3)[0] == ["flash_attention"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_one_query_reads_keys_of_any_strides(dtype, check):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k.mT, v[..., ::2])

    calls = [(torch.randn(2, 1, 24), torch.randn(2, 24, keys), torch.randn(2, keys, 80)) for keys in (33, 700, 1)]
    kernels = check(attend, [tuple(x.to(dtype) for x in call) for call in calls], in_float32(attend))
    assert kernels == [["attention"], ["attention", "attention_merge"], ["attention"]]


def test_a_window_mask_is_not_repeated_for_each_image(check, command, tmp_path):
    def attend(x, mask, bias):
        scores = ((x * 0.25) @ x.mT + bias).unflatten(0, (-1, 4)) + mask
        return scores.flatten(0, 1).softmax(-1) @ x

    call = torch.randn(8, 3, 9, 16), torch.randn(4, 1, 9, 9), torch.randn(3, 9, 9)
    assert check(attend, [tuple(x.bfloat16() for x in call)]) == [["cast+cast+add", "flash_attention"]]
    assert "add: float32[1, 4, 3, 9, 9]" in command.output("inspect", tmp_path / "saved.lbe", "--cuda")


class Mlp(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(width, hidden), nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.first, self.last = nn.Linear(width, width, bias=False), nn.Linear(width, 21)

    def forward(self, x):
        y = F.gelu(self.first(x), approximate="tanh")
        return self.last(x + self.down(F.silu(self.gate(y)) * self.up(y)))


@pytest.mark.parametrize("dtype", HALVES)
def test_few_rows_have_a_kernel_of_their_own_and_projections_are_joined(dtype, check):
    calls = [(torch.randn(rows, 48).to(dtype),) for rows in (2, 9, 1, 16, 17)]
    kernels = check(Mlp(48, 1104).to(dtype), calls)
    thin = ["thin_matmul+gelu", "thin_linear", "cast+sigmoid+mul+cast+mul", "thin_linear+add", "thin_linear"]
    assert kernels == [*[thin] * 4, [name.removeprefix("thin_") for name in thin]]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("quantize", ["int8-weights", "int4-weights"])
def test_quantized_weights_are_widened_only_for_many_rows(dtype, quantize, check):
    calls = [(torch.randn(rows, 128).to(dtype),) for rows in (2, 11, 1, 40, 65)]
    kernels = check(Mlp(128, 320).to(dtype), calls, lowbeam.load, quantize=quantize)
    assert ["dequantize" in each for each in kernels] == [False, False, False, dtype == torch.float32, True]
    assert sum(name.startswith("thin_") for name in kernels[0]) >= 3


def test_each_expert_multiplies_only_its_own_rows(check):
    dtype = torch.bfloat16

    def multiply(x, weights, ends):
        return torch._grouped_mm(x, weights.mT, ends)

    def by_definition(x, weights, ends):
        rows = torch.arange(len(x))
        padded = F.pad(torch.einsum("rk,enk->ern", x, weights), (0, 0, 0, 0, 0, 1))
        return padded[(ends <= rows[:, None]).sum(1), rows]

    weights, ends = torch.randn(5, 24, 32).to(dtype), [[0, 1, 1, 3, 3], [9, 9, 50, 51, 60], [170, 170, 171, 200, 200]]
    calls = [
        (torch.randn(rows, 32).to(dtype), weights, torch.tensor(each, dtype=torch.int32))
        for rows, each in zip((4, 70, 200), ends, strict=True)
    ]
    assert check(multiply, calls, in_float32(by_definition))[0] == ["cast", "thin_grouped_matmul"]


@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        (lambda: nn.Conv2d(16, 16, 7, padding=3, groups=16), torch.bfloat16),
        (lambda: nn.Conv2d(6, 6, (3, 2), (1, 2), (2, 0), (2, 3), groups=6), torch.float32),
        (lambda: nn.Conv1d(5, 5, 31, padding=15, groups=5), torch.float16),
        (lambda: nn.Conv3d(8, 8, 3, 2, 1, groups=8), torch.float32),
    ],
)
def test_depthwise_convolutions(layer, dtype, check):
    layer = layer().to(dtype)
    shapes = [(batch, layer.groups, *[size] * len(layer.stride)) for batch, size in [(2, 9), (3, 11), (1, 14)]]
    assert "depthwise" in check(layer, [(torch.randn(shape).to(dtype),) for shape in shapes])[0]


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_patch_embedding_is_a_matmul(has_bias, check):
    calls = [(torch.randn(batch, 3, *sizes),) for batch, *sizes in [(2, 8, 6), (3, 13, 9), (1, 16, 7)]]
    kernels = check(nn.Conv2d(3, 10, (4, 2), (4, 2), bias=has_bias), calls)
    assert kernels[0] == ["copy", "linear" if has_bias else "matmul", "copy"]


@pytest.mark.parametrize("dtype", HALVES)
def test_gelu_of_every_half_precision_number(dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    wide = x.double()
    expected = (wide * torch.special.erfc(-wide / 2**0.5) / 2).to(dtype)
    actual = lowbeam.compile(nn.GELU(), (x,), device="cuda")(x)
    torch.testing.assert_close(actual, expected, rtol=torch.finfo(dtype).eps, atol=1e-7, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rolls_windows_and_residuals_are_no_passes_of_their_own(dtype, check):
    def shifted_windows(x, weight):
        windows = F.layer_norm(x, (24,)).roll((-1, -2), (1, 2)).unflatten(2, (2, 3)).unflatten(1, (2, 2))
        mixed = (windows.transpose(2, 3).reshape(-1, 6, 24) @ weight).view(-1, 2, 2, 2, 3, 24)
        x = x + mixed.transpose(2, 3).reshape(-1, 4, 6, 24).roll((1, 2), (1, 2))
        return F.layer_norm(x.flatten(1, 2), (24,)) @ weight + x.flatten(1, 2)

    calls = [(torch.randn(batch, 4, 6, 24).to(dtype), torch.randn(24, 24).to(dtype) / 5) for batch in (2, 3, 1)]
    assert check(shifted_windows, calls)[0] == ["norm", "matmul", "add+norm", "matmul+add"]
