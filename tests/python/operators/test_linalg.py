"""Factorizations and solvers. Vectors whose signs are arbitrary are compared through their products."""

import lowbeam
import pytest
import torch
from support import assert_same, consumers
from support.consumers import assert_agrees
from support.small_models import Function
from torch import linalg, randn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten


def eigh(a, *args, **kwargs):
    values, vectors = linalg.eigh(a, *args, **kwargs)
    return values, vectors * values[..., None, :] @ vectors.mT, vectors.mT @ vectors


def restored(u, values, vh):
    rank = values.shape[-1]
    return values, u[..., :rank] * values[..., None, :] @ vh[..., :rank, :], u.mT @ u, vh @ vh.mT


def svd(*args, **kwargs):
    return restored(*linalg.svd(*args, **kwargs))


def old_svd(*args, **kwargs):
    u, values, v = torch.svd(*args, **kwargs)
    return restored(u, values, v.mT)


def definite(a):
    return a @ a.mT + torch.eye(a.shape[-1])


ROWS = {
    "lu": lambda a, b: (
        linalg.inv(a),
        linalg.solve(a, b),
        linalg.solve(a, b[..., 0]),
        linalg.det(a),
        linalg.slogdet(a),
    ),
    "triangles": lambda a, b: (
        linalg.cholesky(definite(a), upper=True),
        linalg.solve_triangular(definite(a), b, upper=True),
        linalg.solve_triangular(a[0], b.mT, upper=False, left=False, unitriangular=True),
    ),
    "qr": lambda a, b: (linalg.qr(b), linalg.qr(b, "complete"), linalg.qr(b.mT), linalg.qr(a.triu())),
    "eigh": lambda a, b: (eigh(a, "U"), eigh(b @ b.mT), eigh(0 * a)),
    "svd": lambda a, b: (svd(b), svd(b.mT, False), svd(b @ b.mT), linalg.svdvals(b * 1e25), linalg.pinv(b)),
}


@pytest.mark.parametrize("consumer", consumers.EVERY_TARGET)
@pytest.mark.parametrize("name", ROWS)
def test_every_target_agrees_with_lapack(name, consumer, tmp_path, request):
    """The matrices need pivoting, and are well conditioned."""
    if name in ("lu", "triangles"):
        consumers.expect_iree_to_fail(consumer, request)
    calls = [(randn(n, k, k) + 5 * torch.eye(k).roll(1, 0), randn(n, k, 3)) for n, k in ((2, 4), (3, 7))]
    axes = [[0], [0]] if consumer in (consumers.linalg, consumers.fx) else [[0, 1, 2], [0, 1]]
    calls = calls[: 2 if len(axes[0]) == 3 else 1]
    assert_agrees(consumer, ROWS[name], calls, tmp_path, axes, 2e-4)


def test_every_target_chooses_the_same_signs(tmp_path):
    a = randn(20, 5, 5)
    program = torch.export.export(Function(lambda a: (linalg.eigh(a), linalg.svd(a))), (a,))
    assert_same(consumers.onnx(program, tmp_path)(a), consumers.cpu(program, tmp_path)(a), 1e-3)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (linalg.inv, "input matrix is singular"),
        (lambda a: linalg.solve(a, a), "input matrix is singular"),
        (linalg.cholesky, "not positive-definite"),
        (lambda a: linalg.svdvals(a / a[..., 2:, 2:]), "non-finite values"),
    ],
)
def test_an_unfit_matrix_raises_pytorchs_error(function, complaint, tmp_path):
    good = torch.eye(3).repeat(2, 1, 1)
    bad = good * torch.tensor([[1.0, 1, 1], [1, 1, 0]])[:, None]
    program = torch.export.export(Function(function), (good,))
    fast = lowbeam.optimize(Function(function))
    for run in (function, lowbeam.compile(program), lowbeam.compile(program.run_decompositions()), fast):
        with pytest.raises(linalg.LinAlgError, match=complaint):
            run(bad)
        assert_same(run(good), function(good))
    assert fast.compile_count == 1
    with pytest.raises(Exception, match=complaint):
        consumers.onnx(program, tmp_path)(bad)


@pytest.mark.parametrize("consumer", [consumers.cpu, consumers.onnx])
def test_info_says_where_a_factorization_stopped(consumer, tmp_path):
    a = torch.tensor([[1.0, 1, 1, 1], [1, 0, 1, 0], [0, 1, 1, 1], [1, 1, 1, -1]]).diag_embed()
    assert_agrees(
        consumer, lambda a: (linalg.inv_ex(a)[1], linalg.cholesky_ex(a)[1], linalg.slogdet(a)), [(a,)], tmp_path
    )


SAMPLED = dict.fromkeys(
    [
        "linalg.inv",
        "linalg.inv_ex",
        "linalg.solve",
        "linalg.solve_ex",
        "linalg.det",
        "linalg.slogdet",
        "logdet",
        "linalg.cholesky",
        "linalg.cholesky_ex",
        "cholesky_solve",
        "cholesky_inverse",
        "linalg.solve_triangular",
        "triangular_solve",
        "linalg.qr",
        "linalg.eigvalsh",
        "linalg.svdvals",
        "linalg.pinv",
        "pinverse",
        "linalg.matrix_rank",
        "linalg.matrix_power",
        "linalg.matrix_norm",
        "linalg.cond",
        "linalg.tensorinv",
    ]
) | {"linalg.eigh": eigh, "linalg.svd": svd, "svd": old_svd}


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLED)
def test_pytorchs_own_samples(name, tmp_path):
    from torch.testing._internal.common_methods_invocations import op_db  # too slow to import for every run

    for info in (info for info in op_db if info.name == name and info.variant_test_name in ("", "hermitian")):
        samples = list(info.sample_inputs("cpu", torch.float64))
        chosen = samples[:: len(samples) // 24 * 2 + 1]
        leaves, structure = tree_flatten([((sample.input, *sample.args), sample.kwargs) for sample in chosen])

        def function(*tensors, leaves=leaves, structure=structure, operator=SAMPLED[name] or info.op):
            given = iter(tensors)
            filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            return tree_leaves([operator(*args, **kwargs) for args, kwargs in tree_unflatten(filled, structure)])

        call = tuple(leaf.contiguous() for leaf in leaves if torch.is_tensor(leaf))
        for consumer in (consumers.cpu, consumers.onnx):
            assert_agrees(consumer, function, [call], tmp_path, tolerance=1e-9)
