"""Where a consumer's own kernels are wrong, or lose digits, a written file goes around them."""

import lowbeam
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, consumers
from support.small_models import Function
from torch import tensor
from torch.export import Dim

LARGE = tensor([2**31, 3_000_000_000, 7, 1, -(2**31) - 5, -3_000_000_000, 2**53 + 1, 2**53, -(2**63), 2**63 - 1])


def run_with(consumer, function, call, folder, dynamic=()):
    sizes = tuple(dict.fromkeys(dynamic, Dim.DYNAMIC) for _ in call)
    return consumer(torch.export.export(Function(function), call, dynamic_shapes={"args": sizes}), folder)


def test_int64_extrema_in_onnx_runtime(tmp_path):
    def model(x, y):
        reduced = x.amax(0), x.amin(1), x.max(), x.min(), x.argmax(1), x.cummax(1).values
        return x.clamp(0, 5), torch.minimum(x, y), torch.maximum(x, y), x.relu(), x.sign(), *reduced

    run = run_with(consumers.onnx, model, (LARGE.repeat(3, 1), LARGE.repeat(3, 1)), tmp_path, dynamic=[0, 1])
    for count in (4, 6, 10):
        call = tuple(LARGE[torch.randint(count, (9, 16))] for _ in range(2))
        assert_same(run(*call), model(*call))


def test_searches_of_unbounded_length_in_onnx_runtime(tmp_path):
    table = torch.randn(40, 3)

    def model(offsets, ids):
        return torch.searchsorted(offsets, ids), F.embedding_bag(ids, table, offsets)

    run = run_with(consumers.onnx, model, (tensor([0, 1, 2]), torch.arange(4)), tmp_path, dynamic=[0])
    call = tensor([0, 3, 4, 9, 20]), torch.randint(40, (30,))
    assert_same(run(*call), model(*call))


def test_integer_powers_and_empty_reductions_in_onnx_runtime(tmp_path):
    def model(x, y):
        return x**3, x**y, x.int() ** y.int(), (x > 0).all(), (x > 0).any()

    run = run_with(consumers.onnx, model, (torch.arange(3), torch.arange(3)), tmp_path, dynamic=[0])
    for call in [(tensor([3, 2**20 + 1, -1, 2, -7]), tensor([39, 3, -3, -1, 70])), (torch.arange(0), torch.arange(0))]:
        assert_same(run(*call), model(*call))


@pytest.mark.parametrize("consumer", [consumers.onnx_23, consumers.linalg])
@pytest.mark.parametrize("dynamic", [[], [0]], ids=["static", "dynamic"])
def test_long_sums_keep_their_digits(dynamic, consumer, tmp_path):
    def model(x):
        rows = x.t()
        norms = F.layer_norm(rows, rows.shape[1:]), F.rms_norm(rows, rows.shape[1:])
        return x.sum(0), x.mean(), x.var(0), rows.norm(dim=1), x.cumsum(0), rows[0] @ rows[1], *norms

    x = torch.full((1 << 18, 2), 0.7131).masked_fill(torch.rand(1 << 18, 2) < 0.02, 0.1)
    run = run_with(consumer, model, (x,), tmp_path, dynamic)
    for index, (result, exact) in enumerate(zip(run(x), model(x.double()), strict=True)):
        is_centered = index == 6  # which magnifies the last digit of the mean
        torch.testing.assert_close(result.double(), exact, rtol=2e-6, atol=1e-5 if is_centered else 0)


@pytest.mark.parametrize("consumer", [consumers.onnx, consumers.linalg])
def test_a_long_sum_keeps_infinity_and_nan(consumer, tmp_path):
    x = torch.ones(4, 5003)
    x[0, 9], x[1, 9], x[1, 99], x[2, 9] = torch.inf, torch.inf, -torch.inf, torch.nan
    assert_same(run_with(consumer, lambda x: x.sum(1), (x,), tmp_path)(x), x.sum(1))


def test_a_norm_of_rows_with_a_large_mean_in_onnx_runtime(tmp_path):
    def model(x):
        return F.layer_norm(x, (768,)), F.layer_norm(x + x.flip(0), (768,))

    x = torch.randn(4, 768) + 100
    assert_same(run_with(consumers.onnx, model, (x,), tmp_path)(x), [y.float() for y in model(x.double())])


@pytest.mark.parametrize("consumer", [consumers.onnx, consumers.fx])
def test_a_long_running_product_keeps_its_digits(consumer, tmp_path):
    x = 1 + torch.randn(100_000) * 1e-4
    assert_same(run_with(consumer, lambda x: x.cumprod(0), (x,), tmp_path)(x), x.cumprod(0), 1e-6)


@pytest.mark.parametrize("width", [16, 32, 64])
def test_iree_counts_repeated_elements_at_any_vector_width(width, tmp_path):
    """The width of AVX-512's vectors brings out IREE's fault on any processor."""

    def model(x):
        sized = torch.full(x.shape, x.shape[0])
        return *x.median(-1), torch.ones_like(x).sum(1), sized.sum(2), sized.prod(2), x[0, 0, 0].expand_as(x).sum(1)

    calls = [(torch.randperm(n * 24, dtype=torch.int32).view(n, 4, 6),) for n in (3, 7)]
    lowbeam.export(Function(model), tmp_path / "m.mlir", calls[0], dynamic_shapes={0: "n"})
    run = consumers.iree(tmp_path / "m.mlir", flags=[f"--iree-llvmcpu-target-vector-width-in-bytes={width}"])
    for call in calls:
        assert_same(run(*call), model(*call))


def test_a_float64_erf_in_onnx_runtime(tmp_path):
    special = tensor([0.0, 1e-300, -1e-9, 1e300, torch.inf, -torch.inf, torch.nan], dtype=torch.float64)
    x = torch.cat([torch.linspace(-7, 7, 5001, dtype=torch.float64), special])
    (result,) = run_with(consumers.onnx, torch.erf, (x,), tmp_path)(x)
    torch.testing.assert_close(result, x.erf(), rtol=2e-15, atol=0, equal_nan=True)
