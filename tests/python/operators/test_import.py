"""What the importer makes of sizes and guards, and what it refuses."""

import math

import lowbeam
import pytest
import torch
from support import assert_same
from support.small_models import Function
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
        torch.linalg.eigvals(x)  # dead, and so no obstacle
        return torch.special.airy_ai(mystery(mystery(x)) + 1).to(torch.float8_e5m2fnuz)

    with pytest.raises(lowbeam.Error) as caught:
        compiled(model, torch.randn(2, 2))
    first, *lines = str(caught.value).splitlines()
    assert first == "3 obstacles stand in the way:"
    assert lines[0].startswith("  lowbeam_test.mystery.default (small_models.py:")
    assert "and 1 more place: this operator is not supported" in lines[0]
    assert "aten.special_airy_ai.default" in lines[1]
    assert "the dtype float8_e5m2fnuz is not supported" in lines[2]


def read_after_writing_a_real_view(x):
    z = torch.complex(x, x)
    torch.view_as_real(z).mul_(2)
    return z + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (read_after_writing_a_real_view, "after a write through a view of another dtype"),
        (lambda x: (x * 2)[None].expand(2, 3, 3)[1].add_(1), "it writes to an expanded tensor"),
        (lambda x: torch.complex(x, x).cumprod(0), "not supported on complex numbers"),
        (lambda x: nn.functional.dropout(x), r"call model.eval\(\)"),
    ],
)
def test_what_would_give_a_wrong_answer_is_refused(function, message):
    with pytest.raises(lowbeam.Error, match=message):
        compiled(function, torch.randn(3, 3))


def test_pytorchs_decompositions_serve_only_what_lowbeam_lacks(tmp_path):
    def model(x):
        return nn.functional.gelu(x + torch.vander(x[0], 3))

    x = torch.randn(3, 3)
    program = torch.export.export(Function(model), (x,))
    assert_same(lowbeam.compile(program)(x), model(x))
    assert torch.ops.aten.gelu.default in {node.target for node in lowbeam.decompose(program).graph.nodes}
    torch.export.save(program, tmp_path / "m.pt2")
    with pytest.raises(lowbeam.Error, match=r"aten\.vander\.default"):
        lowbeam.load(tmp_path / "m.pt2")


def test_a_guard_may_go_through_a_float():
    engine = compiled(lambda x: x + 1 if math.ceil(x.shape[0] / 4) == 2 else x, torch.randn(6), sizes=({0: Dim.AUTO},))
    assert_same(engine(torch.ones(8)), torch.full((8,), 2.0))
    with pytest.raises(lowbeam.Error, match="but the inputs have args_0_dim0 = 9"):
        engine(torch.ones(9))


def test_a_weight_without_data_is_named():
    with torch.device("meta"), pytest.raises(lowbeam.Error, match="weight 'weight': it is a meta or fake tensor"):
        lowbeam.compile(nn.Linear(2, 2, bias=False), (torch.ones(2),))


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_recorded_only_as_a_guard_is_enforced(strict):
    def model(x):
        return x + 1 if x.shape[0] % 2 == 0 else x - 1

    engine = compiled(model, torch.randn(4), sizes=({0: Dim.AUTO},), strict=strict)
    assert_same(engine(torch.ones(10)), torch.full((10,), 2.0))
    with pytest.raises(lowbeam.Error, match=r"needs args_0_dim0 to be even, but the inputs have args_0_dim0 = 5"):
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
