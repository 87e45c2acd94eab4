"""PyTorch's own samples for its operators (OpInfo), through the native importer."""

import re

import lowbeam
import pytest
import torch
from support import assert_same, consumers
from support.small_models import Function
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

pytestmark = pytest.mark.slow

# Random or uninitialised results, sparse tensors, special functions and training. Factorizations have their own test.
LEFT_OUT = re.compile(
    r"rand|dropout|bernoulli|multinomial|^(log_)?normal|uniform|cauchy|exponential$|geometric|rrelu|fractional|empty|resize"
    r"|sparse|jiterator|^signal\.|^special\.|^linalg\.(?!vector_norm|cross|diagonal|vecdot|multi_dot)|^_(?!softmax$)"
    r"|^lu|cholesky|svd|pca|qr|geqrf|pinverse|triangular_solve|logdet|matrix_exp|^i0|hash_tensor"
    r"|_backward|partial_views|chunked|multi_head_attention"
)
# torch.export cannot capture these.
NOT_EXPORTABLE = re.compile(
    r"^(allclose|combinations|corrcoef|cov|equal|masked_select|narrow|tensor_split)$|ctc_loss|gaussian_nll"
)


def is_supported(info):
    is_left_out = LEFT_OUT.search(info.full_name) or NOT_EXPORTABLE.search(info.name)
    return not is_left_out and torch.float32 in info.supported_dtypes("cpu")


def with_samples(info):
    """A function of all the tensors in a few samples, and those tensors."""
    samples = [sample for sample in info.sample_inputs("cpu", torch.float32) if not sample.kwargs.get("dropout_p")]
    chosen = samples[len(samples) // 7 :: max(1, len(samples) // 4)]
    leaves, structure = tree_flatten([((sample.input, *sample.args), sample.kwargs) for sample in chosen])

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        return tree_leaves([info.op(*args, **kwargs) for args, kwargs in tree_unflatten(filled, structure)])

    return function, [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def check(info, folder):
    function, tensors = with_samples(info)

    def fresh():
        return tuple(tensor.clone() for tensor in tensors)

    expected = function(*fresh())
    torch.export.save(torch.export.export(Function(function), fresh()), folder / "m.pt2")
    assert_same(lowbeam.load(folder / "m.pt2")(*fresh()), expected, 2e-4)
    ends = [*tensors, *map(torch.as_tensor, expected)]
    if not any(end.is_complex() or end.dtype == torch.bfloat16 for end in ends):  # NumPy feeds ONNX Runtime
        results = consumers.onnx(folder / "m.pt2", folder)(*(tensor.contiguous() for tensor in fresh()))
        assert_same(
            [got.to(want.dtype) for got, want in zip(results, ends[len(tensors) :], strict=False)], expected, 2e-4
        )


@pytest.mark.parametrize("share", range(8))
def test_the_engine_and_onnx_agree_with_eager(share, tmp_path):
    from torch.testing._internal.common_methods_invocations import op_db  # too slow to import for every run

    failures = []
    for info in filter(is_supported, op_db[share::8]):
        try:
            check(info, tmp_path)
        except Exception as error:
            failures.append(f"{info.full_name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
