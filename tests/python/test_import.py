"""What the importer makes of sizes and guards, and what it refuses."""

import lowbeam
import pytest
import torch
from support import Function, assert_same
from torch import nn
from torch.export import Dim


@torch.library.custom_op("lowbeam_test::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x * 2


mystery.register_fake(torch.empty_like)


def compiled(function, *args, sizes=None, **options):
    shapes = {"args": sizes} if sizes else None
    return lowbeam.compile(torch.export.export(Function(function), args, dynamic_shapes=shapes, **options))


def test_every_obstacle_is_reported_at_once_with_its_line():
    def model(x):
        torch.linalg.inv(x)  # dead, and so no obstacle
        return torch.digamma(mystery(mystery(x)) + 1).to(torch.complex64)

    with pytest.raises(lowbeam.Error) as caught:
        compiled(model, torch.randn(2, 2))
    first, *lines = str(caught.value).splitlines()
    assert first == "3 obstacles stand in the way:"
    assert lines[0].startswith("  lowbeam_test.mystery.default (support.py:")
    assert "and 1 more place: this operator is not supported" in lines[0]
    assert "aten.digamma.default" in lines[1]
    assert "the dtype complex64 is not supported" in lines[2]


def write_through_view(x):
    y = x * 2
    y[0].zero_()
    return y


def read_older_view(x):
    y = x * 2
    row = y[0]
    y += 1
    return row + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (write_through_view, "changed in place through a view"),
        (read_older_view, "changed in place through a view"),
        (lambda x: x.add_(1) * 2, "writing to an input or a buffer is not supported"),
        (lambda x: x[x > 0], "a size that depends on the data"),
        (lambda x: nn.functional.dropout(x), r"call model.eval\(\)"),
        (lambda x: nn.functional.conv2d(x[None, None], x[None, None], padding=1), "only convolutions that cut"),
    ],
)
def test_what_would_give_a_wrong_answer_is_refused(function, message):
    with pytest.raises(lowbeam.Error, match=message):
        compiled(function, torch.randn(3, 3))


def test_a_weight_without_data_is_named():
    with torch.device("meta"), pytest.raises(lowbeam.Error, match="weight 'weight': it is a meta or fake tensor"):
        lowbeam.compile(nn.Linear(2, 2, bias=False), (torch.ones(2),))


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_recorded_only_as_a_guard_is_enforced(strict):
    def model(x):
        return x + 1 if x.shape[0] % 2 == 0 else x - 1

    engine = compiled(model, torch.randn(4), sizes=({0: Dim.AUTO},), strict=strict)
    assert_same(engine(torch.ones(10)), torch.full((10,), 2.0))
    with pytest.raises(lowbeam.Error, match=r"needs \(args_0_dim0 % 2\) == 0, but the inputs have args_0_dim0 = 5"):
        engine(torch.ones(5))


@pytest.mark.parametrize("as_assertion", [False, True])
def test_sizes_related_by_a_sum(as_assertion):
    def model(a, b, both):
        return torch.cat([a, b]) * both

    example = (torch.randn(2), torch.randn(3), torch.randn(5))
    sizes = ({0: Dim.DYNAMIC},) * 3
    engine = compiled(model, *example, sizes=sizes, prefer_deferred_runtime_asserts_over_guards=as_assertion)
    call = (torch.randn(1), torch.randn(6), torch.randn(7))
    assert_same(engine(*call), model(*call))
    with pytest.raises(lowbeam.Error, match="axis 0 must be 7, as 'args_0' set args_0_dim0 = 1 and 'args_1' set"):
        engine(*call[:2], torch.randn(8))


def test_a_size_that_tracing_assumed_is_checked():
    engine = compiled(lambda x: x[:, :2] * 2, torch.randn(3, 5), sizes=({1: Dim.AUTO},))
    assert engine(torch.randn(3, 3)).shape == (3, 2)
    with pytest.raises(lowbeam.Error, match=r"aten.slice.Tensor .* needs min\(args_0_dim1, 2\) == 2"):
        engine(torch.randn(3, 1))


def test_derived_sizes_keep_the_users_name():
    engine = compiled(lambda x: x.view(-1, 2).sum(1), torch.randn(6), sizes=({0: 2 * Dim("pairs", max=9)},))
    assert_same(engine(torch.ones(10)), torch.full((5,), 2.0))
    with pytest.raises(lowbeam.Error, match=r"axis 0 must be of the form 2\*pairs"):
        engine(torch.ones(7))
