"""Every operator, on every target, against eager PyTorch.

A row is a function of two tensors of shape [n, 4, 6], where n is dynamic.
"""

import functools
import math

import lowbeam
import pytest
import torch
import torch.nn.functional as F
from support import TOLERANCE, assert_same, consumers
from support.small_models import Function
from torch.export import Dim
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
sdpa = F.scaled_dot_product_attention
UNARY = "sqrt rsqrt exp expm1 log log1p sin cos tan tanh erf sigmoid floor ceil round trunc neg abs reciprocal square"
TRANSCENDENTAL = "asin acos atan sinh cosh asinh acosh atanh erfc erfinv exp2 log2 log10 sinc logit"
ACTIVATIONS = "relu relu6 hardtanh gelu silu mish hardsigmoid hardswish leaky_relu elu softplus glu"


def in_place(x, y):
    z = x * 2
    z += y
    return z.relu_().view(-1).mul_(3).to(torch.float64).sub_(1)


def special(x):
    return torch.cat([x.flatten(), torch.tensor([math.nan, math.inf, -math.inf, 0.0], dtype=x.dtype)])


def picks(x):
    return torch.arange(x.shape[0] - 1, -1, -1)


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def ranked(x):
    """With no ties, whose order PyTorch leaves open."""
    return (x.argsort(dim=-1, stable=True).argsort(-1) - 2).to(x.dtype)


def spectra(x, y):
    z = torch.complex(x, y) * torch.polar(y.abs(), x) / (2 + 1j)
    long = torch.fft.rfft(x.repeat(1, 1, 35) * torch.linspace(0, 1, 210))
    frames = x.flatten(1).stft(8, 2, window=torch.hann_window(8, dtype=x.dtype), return_complex=True)
    results = (
        z.conj().exp().sum(1),
        z @ z.mH,
        torch.fft.fft2(z, norm="ortho"),
        torch.fft.ihfft(x, 5).resolve_conj(),
        long,
        frames,
    )
    restored = frames.istft(8, 2, window=torch.hann_window(8, dtype=x.dtype))
    return *map(torch.view_as_real, results), z.abs(), torch.fft.irfftn(z, (3, 7)), restored


ON_ANY_NUMBERS = {
    "sorting": lambda x, y: (
        x.sort(dim=0, stable=True, descending=True),
        special(x.float()).sort(stable=True),
        ranked(x).topk(3),
        ranked(x).median(-1),
        x.argmax(1),
        special(x.float()).argmin(),
        torch.searchsorted(x.sort().values, y),
        torch.bucketize(x, torch.arange(-40, 40)),
    ),
    "running": lambda x, y: (x.cumsum(0), x.sign().cumprod(-1), x.cummax(0), y.diff(dim=1)),
    "scatter": lambda x, y: (
        x.scatter(2, y.argsort(dim=-1, stable=True)[..., :3], y),
        x.scatter_reduce(1, (y > 0).long(), y, "amax", include_self=False),
        x.index_add(0, picks(x) // 2, y),
        x.index_put((picks(x)[:, None], torch.tensor([-1, 1])), y[0, 0]),
        x.masked_scatter(y > 0, y),
        x.flip(0, 2),
    ),
    "diagonals": lambda x, y: (
        x.diagonal(1, 1, 2),
        x[:, 0].diag_embed(-1),
        x.unfold(2, 3, 2),
        F.pad(x, (2, -1), "circular"),
    ),
    "unary": lambda x, y: [getattr(torch, name)(x) for name in UNARY.split()],
    "arithmetic": lambda x, y: (
        x + y,
        x - y[0],
        2 - x,
        x * y[:, :1],
        x / 3,
        x.add(y, alpha=2),
        x**2,
        x**3,
        2 ** x.abs(),
        x * 1000.3,
        x.addcmul(x, y, value=2),
    ),
    "division": lambda x, y: [
        (x // d, x % d, x.fmod(d), x.div(d, rounding_mode="trunc")) for d in (2, -4, torch.where(y > 0, 2, -4))
    ],
    "comparison": lambda x, y: (
        x == y,
        x != 1,
        x < y,
        x <= 0.5,
        x > y[0],
        x >= 1,
        x.maximum(y),
        x.minimum(y),
        x.clamp(-1, 2),
        x.clamp(min=y),
        x.clamp_max(1.5),
    ),
    "logic": lambda x, y: (
        (x > 0) & (y > 0),
        (x > 0) | (y > 0),
        (x > 0) ^ (y > 0),
        ~(x > 0),
        x.logical_and(y),
        x.logical_not(),
        x.long() & 5,
        ~x.int(),
        (x > 0) + (y > 0),
    ),
    "choice": lambda x, y: (
        torch.where(x > y, x, 0.25),
        torch.where(x[0] > 0, 1, y),
        x.masked_fill(y[:, :1] > 0, -7),
        x.tril(),
        x.triu(1),
    ),
    "casts": lambda x, y: (
        x.int(),
        x.bool(),
        x.double(),
        x.half().float(),
        x.bfloat16(),
        x.type_as(y > 0),
        x.to(torch.int8) * 77,
        x.clone().detach(),
    ),
    "creation": lambda x, y: (
        torch.zeros_like(x),
        x.new_ones(x.shape[0], 2),
        torch.full((x.shape[0],), x.shape[0]),
        torch.full_like(x, 3),
        torch.arange(x.shape[0], -3, -2),
        torch.arange(0.25, 3, 0.5),
    ),
    "reshaping": lambda x, y: (
        x.view(-1, 3),
        x.permute(2, 0, 1).reshape(4, -1),
        x.flatten(1),
        x.unflatten(2, (-1, 2)),
        x[:, :1, None].squeeze((1, 2)),
        x[:, :1].expand(2, -1, 5, -1),
        x.movedim(0, -1),
        x.mT,
        x[0].t(),
    ),
    "slicing": lambda x, y: (
        x[-1],
        x[:, 1::2],
        x[..., -4:-1],
        x[:, 7:],
        x.narrow(2, -3, 2),
        x.unbind(1),
        x.split(4, -1),
        x.split([1, 3], 1),
        x.chunk(4, 2),
    ),
    "joining": lambda x, y: (
        torch.cat([x, y.double()]),
        torch.stack([x, y], -1),
        x.repeat(2, 1, 1, 3),
        x.repeat_interleave(2, 1),
        x.roll((1, -7), (1, 2)),
        F.pad(x, (-2, 1, 3, 0), value=5),
    ),
    "indexing": lambda x, y: (
        x[picks(x)],
        x[:, picks(x[0]) - 4],
        x[(y > 0).any().long().view(1) - 1],
        x[picks(x)[:, None], :, picks(x[0])],
        x.index_select(2, picks(x[0])),
        x.gather(1, (y > 0).long()),
        F.embedding((y > 0).long(), x[0]),
    ),
    "indexing_a_slice": lambda x, y: x[:, picks(x[0]), 2],
    "reduction": lambda x, y: (
        x.sum(),
        x.sum((0, 2), keepdim=True),
        x.amax(1),
        x.amin((0, -1)),
        x.max(),
        x[:, :2].prod(1),
        (x > 2).any(-1),
        x.all(),
        (x > 0).sum(0),
    ),
    "products": lambda x, y: (
        x @ y.mT,
        x @ y[0].t(),
        x[0] @ y.mT,
        x @ y[0, 0],
        x[0, 0] @ y.mT,
        torch.outer(x[:, 0, 0], y[0, 0]),
        torch.addmm(y[0, :, :4], x[0], y[0].t(), beta=2, alpha=3),
    ),
    "sizes": lambda x, y: (
        x * x.shape[0],
        x + (-x.shape[0]) // 2,
        x[0] * (x.shape[0] % 3),
        x / (x.shape[0] / 4),
        x * torch.sym_max(x.shape[0], 2),
        x.numel(),
    ),
    "in_place": in_place,
}
ON_FLOATS = {
    "transcendental": lambda x, y: (
        [getattr(torch, name)(special(x) / 4) for name in TRANSCENDENTAL.split()] + [x.atan2(y)]
    ),
    "convolution": lambda x, y: (
        F.conv1d(x, y[0].view(2, 4, 3), y[0, 0, :2], 2, 2, 2),
        F.conv1d(x, y[0].view(4, 1, 6), groups=4, padding="same"),
        F.conv2d(x.view(-1, 4, 2, 3), y[0].view(6, 2, 1, 2), padding=1, groups=2),
        F.conv3d(x.view(-1, 2, 2, 2, 3), y[0].view(3, 2, 2, 1, 2), stride=(1, 2, 1), padding=(0, 1, 1)),
        F.conv_transpose1d(x, y[0].view(4, 1, 6), None, 3, 1, 2, 2),
        F.conv_transpose2d(x.view(-1, 2, 3, 4), y[0].view(2, 2, 3, 2), y[0, 0, :2], (2, 4), dilation=(1, 2)),
    ),
    "pooling": lambda x, y: (
        F.max_pool2d(special(x)[4:].view(-1, 1, 4, 6), 3, 2, 1),
        F.max_pool1d(ranked(x), 2, 3, dilation=2, ceil_mode=True, return_indices=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.adaptive_avg_pool2d(x, (3, 4)),
        F.adaptive_max_pool1d(x, 4),
    ),
    "resampling": lambda x, y: (
        *(
            F.interpolate(x[:, None], scale_factor=(2, 0.7), mode=mode)
            for mode in ("nearest-exact", "bilinear", "bicubic")
        ),
        F.interpolate(widened(x[:, None]), (3, 9), mode="bicubic", antialias=True).to(x.dtype),
        F.grid_sample(
            widened(x[:, None]), widened(y.view(-1, 4, 3, 2)) / 3, padding_mode="reflection", align_corners=False
        ).to(x.dtype),
        F.fold(F.unfold(x[:, None], 2, padding=1), (4, 6), 2, padding=1),
        F.pixel_shuffle(x.view(-1, 4, 2, 3), 2),
    ),
    "channel_norms": lambda x, y: (
        F.batch_norm(x, y[0, :, 0], y[0, :, 1].abs() + 1, y[0, :, 2], y[0, :, 3]),
        F.group_norm(x, 2, y[0, :, 0], y[0, :, 1]),
        F.instance_norm(x),
    ),
    "contraction": lambda x, y: (
        torch.einsum("bij,...kj,k->bik", x, y[0], y[0, :, 0]),
        torch.einsum("bii->b", x[..., :4]),
    ),
    "activations": lambda x, y: [
        *(getattr(F, name)(x) for name in ACTIVATIONS.split()),
        F.gelu(x, approximate="tanh"),
        F.dropout(x, training=False),
    ],
    "special_values": lambda x, y: [
        f(special(x))
        for f in (
            torch.isnan,
            torch.isinf,
            torch.isfinite,
            torch.relu,
            torch.exp,
            torch.tanh,
            torch.sigmoid,
            torch.amax,
            lambda t: t**0.5,
        )
    ],
    "statistics": lambda x, y: (
        x.mean(),
        x.mean((0, 1)),
        x.var(-1),
        x.std((0, 2), correction=0),
        F.adaptive_avg_pool2d(x, 1),
        F.normalize(x, dim=-1),
        *(torch.linalg.vector_norm(x, p, 1) for p in (0, 1, 3, math.inf)),
    ),
    "norms": lambda x, y: (
        F.layer_norm(x, (6,)),
        F.layer_norm(x, (4, 6), y[0], y[-1], 1e-3),
        F.rms_norm(x, (6,), y[0, 0]),
        aten.native_layer_norm(x, [6], None, y[0, 0], 1e-5),
    ),
    "softmax": lambda x, y: (x.softmax(-1), x.softmax(0), x.log_softmax(1), x.softmax(1, dtype=torch.float64)),
    "linear": lambda x, y: (
        F.linear(x, y[0]),
        F.linear(x, y[0], y[0, :, 0]),
        torch.baddbmm(x[:, :, :4], x, y.mT, alpha=0.5),
        F.conv2d(x[:, None], y[0].view(4, 1, 2, 3), y[0, :, 0], (2, 3)),
    ),
    "attention": lambda x, y: (
        sdpa(x, y, x),
        sdpa(x, y[:, :3], x[:, :3], is_causal=True, scale=0.1),
        sdpa(x, y, y, x[..., :1] > 0),
        sdpa(x, y, y, y[0, :, :4]),
        sdpa(x.view(-1, 4, 2, 3), y.view(-1, 2, 4, 3), x.view(-1, 2, 4, 3), enable_gqa=True),
    ),
}

CASES = [
    *((name, dtype) for name in ON_ANY_NUMBERS for dtype in (torch.float32, torch.float16, torch.int32)),
    *((name, dtype) for name in ON_FLOATS for dtype in (torch.float32, torch.bfloat16, torch.float64)),
    *((name, torch.float16) for name in ("softmax", "attention", "linear")),
    ("spectra", torch.float32),
]


@pytest.fixture(autouse=True)
def _without_help_from_pytorch(monkeypatch):
    """Otherwise PyTorch would decompose an operator that the importer lacks, and its row would still pass."""
    monkeypatch.setattr("lowbeam._tracing.capture.without_unknown_operators", lambda program: None)


@functools.cache
def exported(name, dtype):
    """The model, its program and some calls. bfloat16 goes in and out as float32, since NumPy lacks it."""

    def function(*args):
        results = (ON_ANY_NUMBERS | ON_FLOATS | {"spectra": spectra})[name](*(x.to(dtype) for x in args))
        return tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype == torch.bfloat16 else x, results)

    outer = torch.float32 if dtype == torch.bfloat16 else dtype
    calls = [tuple((3 * torch.randn(n, 4, 6)).to(outer) for _ in range(2)) for n in (3, 1, 7)]
    sizes = {0: Dim("n", min=1, max=9)}
    options = {"dynamic_shapes": {"args": (sizes, sizes)}, "prefer_deferred_runtime_asserts_over_guards": True}
    with torch.backends.opt_einsum.flags(enabled=False):  # it would fix the sizes
        return function, torch.export.export(Function(function), calls[0], **options), calls


CONSUMERS = [
    consumers.cpu,
    consumers.cuda,
    consumers.fx,
    consumers.onnx_18,
    consumers.onnx_23,
    pytest.param(consumers.linalg, marks=pytest.mark.slow),
    pytest.param(consumers.stablehlo, marks=pytest.mark.slow),
]
each_case = pytest.mark.parametrize(("name", "dtype"), CASES, ids=lambda value: str(value).removeprefix("torch."))


@pytest.mark.parametrize("consumer", CONSUMERS)
@each_case
def test_operators_agree_with_eager(name, dtype, consumer, tmp_path, request):
    if consumer is consumers.linalg and (
        name == "indexing_a_slice" or (name in ("activations", "transcendental") and dtype == torch.float64)
    ):
        from iree.compiler import CompilerToolError

        reason = "IREE cannot compile a gather from a strided slice, nor a float64 erf"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=CompilerToolError, strict=True))
    function, program, calls = exported(name, dtype)
    run = consumer(program, tmp_path)
    for call in calls:
        assert_same(run(*call), function(*call), TOLERANCE.get(dtype, TOLERANCE[torch.float32]))


@each_case
def test_mlir_opt_verifies_the_operators(name, dtype, tmp_path):
    lowbeam.export(exported(name, dtype)[1], tmp_path / "m.mlir")
    consumers.verify_mlir(tmp_path / "m.mlir")


@pytest.mark.slow
@each_case
def test_nvrtc_compiles_the_operators(name, dtype, command, tmp_path):
    consumers.check_with_nvrtc(exported(name, dtype)[1], command, tmp_path)


def test_fused_attention_operators_give_their_first_result():
    def fused(q, k, v):
        return (
            aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True)[0],
            aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, is_causal=True)[0],
            aten._scaled_dot_product_efficient_attention(q, k, v, None, False, is_causal=True)[0],
            aten._scaled_dot_product_cudnn_attention(q, k, v, None, False, is_causal=True)[0],
        )

    calls = [tuple(torch.randn(1, 2, length, 8) for _ in range(3)) for length in (5, 1, 67)]
    engine = lowbeam.compile(Function(fused), calls[0], dynamic_shapes={"args": ({2: Dim("length", max=99)},) * 3})
    for call in calls:
        assert_same(engine(*call), [sdpa(*call, is_causal=True)] * 4)


def test_a_named_result_keeps_its_class():
    x = torch.randn(5)
    assert torch.equal(lowbeam.compile(Function(lambda x: x.topk(2)), (x,))(x).indices, x.topk(2).indices)


def test_complex_tensors_go_in_and_out():
    z = torch.randn(3, 2, dtype=torch.complex64)
    program = torch.export.export(Function(lambda z: z * z.abs()), (z,))
    engine = lowbeam.compile(program)
    assert_same(
        [engine(z), engine(z.numpy()), engine(z.conj()), lowbeam.decompose(program)(z)],
        [z * z.abs(), z * z.abs(), z.conj() * z.abs(), z * z.abs()],
    )


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_each_expert_multiplies_its_own_rows(consumer, tmp_path):
    x, experts, ends = torch.randn(9, 8), torch.randn(4, 8, 40), torch.tensor([2, 2, 7, 8], dtype=torch.int32)
    program = torch.export.export(
        Function(lambda x, ends: aten._grouped_mm(x.bfloat16(), experts.bfloat16(), ends).float()), (x, ends)
    )
    expected = torch.cat([x[:2] @ experts[0], x[2:7] @ experts[2], x[7:8] @ experts[3], torch.zeros(1, 40)])
    assert_same(consumer(program, tmp_path)(x, ends), expected, TOLERANCE[torch.bfloat16])
