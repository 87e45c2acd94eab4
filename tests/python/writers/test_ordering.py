"""Sorts, searches and scatters of long rows, in the formats that have no operator for them."""

import lowbeam
import pytest
import torch
from support import assert_same, consumers
from support.small_models import Function


def ordered(x, index):
    order = x.sort(descending=True, stable=True)
    return (
        order.values,
        order.indices.int(),
        (x > 0).byte().argsort(stable=True).int(),
        torch.searchsorted(index.sort().values, index + 1, right=True).int(),
        x.nan_to_num().index_add(1, index, x.nan_to_num()),
        x[0].scatter_reduce(0, index, x[1], "amin"),
    )


def calls_of(*lengths):
    calls = [((4 * torch.randn(2, n)).round(), torch.randint(n, (n,)) // 3) for n in lengths]
    calls[0][0][0, ::50] = torch.nan
    return calls


@pytest.mark.slow
def test_linalg_orders_rows_of_any_length(tmp_path):
    consumers.assert_agrees(consumers.linalg, ordered, calls_of(1000, 1, 2, 3, 257, 4096), tmp_path, [[1], [0]])
    run = consumers.linalg(torch.export.export(Function(torch.nonzero), (x := torch.rand(5000) > 0.7,)), tmp_path)
    assert_same(run(x), x.nonzero())


@pytest.mark.slow
def test_tosa_orders_long_rows(tmp_path):
    consumers.assert_agrees(consumers.tosa, ordered, calls_of(1000), tmp_path)


def test_no_tensor_is_quadratic_and_a_row_is_inserted_as_a_slice(tmp_path):
    lowbeam.export(Function(ordered), tmp_path / "m.mlir", calls_of(1000)[0])
    consumers.verify_mlir(tmp_path / "m.mlir")
    assert "1000x1000" not in (tmp_path / "m.mlir").read_text()

    def update(x, row):
        return x.index_copy(0, row, x[:1] + 1), x.index_add(0, row, x[:1])

    consumers.assert_agrees(
        consumers.linalg, update, [(torch.randn(n, 3), torch.tensor([2])) for n in (4, 9)], tmp_path, [[0], []]
    )
    assert (tmp_path / "m.mlir").read_text().count("tensor.insert_slice") == 2
