"""StableHLO, specialized and run by XLA."""

import lowbeam
import pytest
import torch
from support import assert_same, consumers
from support.consumers import assert_agrees
from support.small_models import Function, Tagger, export_tagger, tagger_call
from torch import nn
from torch.export import Dim


def test_one_file_serves_every_size_and_refuses_the_others(tmp_path):
    model = Tagger().eval()
    run = consumers.stablehlo(export_tagger(model), tmp_path)
    for sizes in (3, 5), (1, 1):
        assert_same(run(*(call := tagger_call(*sizes))), model(*call))
    with pytest.raises(Exception, match="the sizes must satisfy"):
        run(*tagger_call(1, 5000))


def test_it_has_its_own_sort_scatter_convolution_and_loop(tmp_path):
    def function(x, index):
        steps = layer(convolution(x).transpose(1, 2))[0]
        return steps.sort(dim=1, stable=True), x.index_add(2, index, x), nn.functional.max_pool2d(x, 3, 2, 1)

    convolution, layer = nn.Conv1d(4, 6, 3, padding=1, groups=2), nn.GRU(6, 3, batch_first=True)
    model = Function(function)
    model.layers = nn.ModuleList([convolution, layer])
    calls = [(torch.randn(2, 4, n), torch.randint(n, (n,))) for n in (5, 9)]
    lowbeam.export(model, tmp_path / "m.mlir", calls[0], examples=calls[1:], target="stablehlo")
    text = (tmp_path / "m.mlir").read_text()
    assert all(f'"stablehlo.{name}"' in text for name in ("sort", "scatter", "convolution", "while", "reduce_window"))
    run = consumers.on_tensors(consumers.open_in_xla(tmp_path / "m.mlir"))
    for call in calls:
        assert_same(run(*call), function(*call))


def test_a_number_that_is_read_from_data_may_place_a_slice(tmp_path):
    def function(x, start):
        torch._check((first := start.item()) >= 0)
        torch._check(first + 2 <= 6)
        return x.narrow(1, first, 2) * (first // 2)

    x = torch.randn(3, 6)
    run = assert_agrees(consumers.stablehlo, function, [(x, torch.tensor(i)) for i in (0, 3, 4)], tmp_path)
    assert run(x, torch.tensor(5))[0].isnan().all()


@pytest.mark.parametrize("consumer", [consumers.stablehlo, consumers.tosa])
def test_an_index_out_of_range_poisons_every_result(consumer, tmp_path):
    def function(table, ids):
        def step(i, total):
            return i + 1, total + table.index_select(0, ids.index_select(0, i[None]))[0]

        total = torch.while_loop(lambda i, _: i < 2, step, (torch.tensor(0), torch.zeros(3)))[1]
        return total, table[ids[2:]], (table > 0).sum(1, dtype=torch.int32)

    table = torch.randn(4, 3)
    run = assert_agrees(consumer, function, [(table, torch.tensor([1, 3, -4]))], tmp_path)
    for ids in [1, 4, 0], [1, 3, -5]:  # inside the loop, and outside it
        total, rows, counts = run(table, torch.tensor(ids))
        assert total.isnan().all()
        assert rows.isnan().all()
        assert (counts == -(2**31)).all()


def test_a_nan_survives_extrema(tmp_path):
    def function(x, y):
        pooled = nn.functional.max_pool2d(x[None], 2)
        scattered = y.scatter_reduce(0, torch.zeros_like(x).long(), x, "amin")
        return x.maximum(y), y.minimum(x), x.relu(), x.amax(1), x.cummax(1).values, pooled, scattered

    x = torch.randn(4, 40)
    x[0, 3] = x[3, 0] = torch.nan
    assert_agrees(consumers.stablehlo, function, [(x, torch.randn(4, 40))], tmp_path)


def test_a_shape_that_depends_on_data_is_an_obstacle(tmp_path):
    program = torch.export.export(Function(lambda x: x[x > 0].exp()), (torch.randn(5),))
    (obstacle,) = lowbeam.inspect(program, target="stablehlo").obstacles
    assert obstacle["operator"] == "aten.index.Tensor"
    with pytest.raises(lowbeam.Error, match="depends on the data, and in StableHLO"):
        lowbeam.export(program, tmp_path / "m.mlir", target="stablehlo")
    assert not list(tmp_path.iterdir())


def test_a_fractional_factor_gives_a_size_that_follows_from_the_input(tmp_path):
    model = nn.Upsample(scale_factor=1.7)
    program = torch.export.export(model, (torch.randn(1, 2, 6),), dynamic_shapes=({2: Dim("n", min=2, max=5000)},))
    run, engine = consumers.stablehlo(program, tmp_path), lowbeam.compile(program)
    assert_same(run(x := torch.randn(1, 2, 30)), model(x))
    assert all(engine(torch.zeros(1, 2, n)).size(2) == int(n * 1.7) for n in range(2, 5000, 2))
    short = nn.Upsample(scale_factor=0.7)  # 90 * 0.7 is less than 63
    engine = lowbeam.compile(short, (torch.randn(1, 2, 6),), dynamic_shapes=({2: Dim("n", min=4, max=99)},))
    assert engine(torch.zeros(1, 2, 90)).size(2) == 62


def test_check_runs_it_on_xla():
    assert lowbeam.check(nn.Linear(3, 2), (torch.randn(2, 3),), dynamic_shapes=({0: "n"},), target="stablehlo").passed


@pytest.mark.slow
def test_iree_runs_a_file_with_static_sizes(tmp_path):
    model, call = Tagger().eval(), tagger_call(2, 7)
    lowbeam.export(model, tmp_path / "m.mlir", call, target="stablehlo")
    assert_same(consumers.iree(tmp_path / "m.mlir")(*call), model(*call))
