"""A written file, or an FX graph, fails where PyTorch does, and outside the sizes that it was made for."""

import lowbeam
import onnx
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, consumers
from support.small_models import Function
from torch import nn, tensor
from torch._higher_order_ops import while_loop
from torch.export import Dim

TABLE = torch.arange(15.0).view(5, 3)
each_consumer = pytest.mark.parametrize("consumer", [consumers.fx, consumers.onnx, consumers.linalg])


def program_of(function, call, sizes=None):
    return torch.export.export(Function(function), call, dynamic_shapes=sizes and {"args": sizes})


def assert_fails(run, call, message):
    with pytest.raises(Exception, match=message):
        run(*call)


@each_consumer
def test_sizes_keep_to_their_ranges_and_relations(consumer, tmp_path):
    def model(x, y, pairs):
        return x + y + TABLE.flatten()[: x.shape[0]], pairs * 2

    def call(x, y, pairs):
        return torch.randn(x), torch.randn(y), torch.randn(pairs)

    n, k = Dim("n", min=3, max=12), Dim("k", max=9)
    run = consumer(program_of(model, call(4, 4, 6), ({0: n}, {0: n}, {0: 2 * k})), tmp_path)
    for good in (call(3, 3, 18), call(12, 12, 2)):
        assert_same(run(*good), model(*good))
    assert_fails(run, call(13, 13, 4), "the sizes must satisfy n <= 12")
    assert_fails(run, call(2, 2, 4), "the sizes must satisfy n >= 3")
    assert_fails(run, call(4, 4, 20), "the sizes must satisfy k <= 9")
    assert_fails(run, call(4, 1, 4), "axis 0 of input 'args_1' must be n")
    assert_fails(run, call(4, 4, 5), r"axis 0 of input 'args_2' must be 2\*k")


def test_an_fx_graph_checks_static_sizes(tmp_path):
    run = consumers.fx(program_of(lambda x: x / x.shape[0], (torch.ones(4),)), tmp_path)
    assert_fails(run, (torch.ones(5),), "axis 0 of input 'args_0' must be 4")


@each_consumer
def test_a_slice_by_data_stays_inside(consumer, tmp_path):
    def model(x, count):
        return x.narrow(0, 1, count.item()) * 2

    run = consumer(program_of(model, (torch.ones(6), tensor(2))), tmp_path)
    assert_same(run(torch.ones(6), tensor(5)), torch.full((5,), 2.0))
    assert_fails(run, (torch.ones(6), tensor(6)), "the sizes must satisfy")
    assert_fails(run, (torch.ones(6), tensor(-1)), "the sizes must satisfy|Invalid|negative")


@each_consumer
def test_a_size_is_not_divided_by_zero(consumer, tmp_path):
    sizes = {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC}
    run = consumer(
        program_of(lambda x, y: x * (x.shape[0] // y.shape[0]), (torch.ones(6), torch.ones(2)), sizes), tmp_path
    )
    assert_same(run(torch.ones(7), torch.ones(3)), torch.full((7,), 2.0))
    assert_fails(run, (torch.ones(7), torch.ones(0)), "by zero|which is zero")


INDEXING = {
    "embedding": lambda x, i: F.embedding(i, x),
    "index": lambda x, i: x[i, i % 3],
    "index_select": lambda x, i: x[:, 0].index_select(0, i),
    "gather": lambda x, i: x.gather(0, i[:, None].expand(-1, 3)),
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "scatter_add": lambda x, i: x.t().scatter_add(1, i[None], x[:1]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "one_hot": lambda x, i: F.one_hot(i, 5),
}


@pytest.mark.parametrize(
    "consumer", [consumers.fx, consumers.onnx, pytest.param(consumers.linalg, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", INDEXING)
def test_an_index_fails_where_it_does_in_pytorch(name, consumer, tmp_path):
    function = INDEXING[name]
    run = consumer(program_of(function, (TABLE, tensor([0, 1]))), tmp_path)
    for index in (4, 5, -1, -5, -6, 2**32, 2**62, -(2**63)):
        call = TABLE, tensor([1, index])
        try:
            expected = function(*call)
        except (IndexError, RuntimeError):
            assert_fails(run, call, "out of (range|bounds|data bounds)|invalid index")
        else:
            assert_same(run(*call), expected)


@each_consumer
def test_nothing_can_be_gathered_from_an_empty_tensor(consumer, tmp_path):
    run = consumer(program_of(lambda x, i: x[i], (torch.ones(4), tensor([0, 1])), ({0: Dim.DYNAMIC}, None)), tmp_path)
    assert_fails(run, (torch.ones(0), tensor([0, 0])), "out of (range|bounds|data bounds)")


@pytest.mark.parametrize("consumer", [consumers.onnx, consumers.linalg])
def test_integer_division_never_traps(consumer, tmp_path):
    def model(x, y):
        return x // y, x % y, x.div(y, rounding_mode="trunc"), x.int().fmod(y.int())

    run = consumer(program_of(model, (tensor([7, -7, 5]), tensor([2, 2, -1]))), tmp_path)
    call = tensor([7, -7, 5]), tensor([-2, 2, -1])
    assert_same(run(*call), model(*call))
    assert_fails(run, (call[0], tensor([1, 0, 1])), "aten.*it divides an integer by zero")
    quotients, remainders, *_ = run(tensor([-(2**63), -(2**31), 0]), tensor([-1, -1, -1]))
    assert (quotients.tolist(), remainders.tolist()) == ([-(2**63), 2**31, 0], [0, 0, 0])


@pytest.mark.parametrize("consumer", [consumers.onnx, consumers.linalg])
def test_a_loop_is_checked_in_each_iteration_that_runs(consumer, tmp_path):
    def model(x, count, fixed):
        def step(i, total):
            torch._assert_async(i != 2 + fixed[0] * 9, "not the third")
            return i + 1, total + x.index_select(0, 3 - i[None]) + total.index_select(0, fixed)

        return while_loop(lambda i, total: i < count, step, (tensor(0), torch.ones(2)))[1]

    x = torch.arange(4.0)
    run = consumer(program_of(model, (x, tensor(1), tensor([1]))), tmp_path)
    assert_same(run(x, tensor(2), tensor([1])), tensor([12.0, 12.0]))
    assert_same(run(x, tensor(0), tensor([7])), torch.ones(2))
    assert_fails(run, (x, tensor(5), tensor([1])), "an index is out of range")
    assert_fails(run, (x, tensor(3), tensor([0])), "not the third")


@pytest.mark.parametrize("consumer", [consumers.cpu, consumers.onnx])
def test_bad_offsets_and_counts_fail(consumer, tmp_path):
    def model(offsets, counts):
        return F.embedding_bag(tensor([0, 1, 2, 3]), TABLE, offsets), TABLE[:2].repeat_interleave(counts, 0)

    run = consumer(program_of(model, (tensor([0, 1]), tensor([1, 1]))), tmp_path)
    assert_same(run(tensor([0, 4]), tensor([3, 0])), model(tensor([0, 4]), tensor([3, 0])))
    assert_fails(run, (tensor([0, 5]), tensor([1, 1])), "out of (range|data bounds)")
    assert_fails(run, (tensor([1, 2]), tensor([1, 1])), "out of (range|data bounds)")
    assert_fails(run, (tensor([0, 2]), tensor([3, -1])), "must be at least 0|>= 0")


def test_openvino_fails_too(tmp_path):
    import openvino

    def model(x, ids):
        return x[:, None] + F.embedding(ids, TABLE).sum(0)

    program = program_of(model, (torch.ones(8), tensor([1, 2])), ({0: Dim("n", max=16)}, None))
    lowbeam.export(program, tmp_path / "m.onnx")

    def run(*call):
        return openvino.compile_model(tmp_path / "m.onnx", "CPU")([x.numpy() for x in call])[0]

    assert_same(run(torch.ones(16), tensor([0, 4])), model(torch.ones(16), tensor([0, 4])))
    for call in [(torch.ones(17), tensor([0, 4])), (torch.ones(8), tensor([0, -1])), (torch.ones(8), tensor([0, 5]))]:
        assert_fails(run, call, "Reshape")


def test_a_module_fails_without_its_assertions_too(tmp_path):
    def model(x, ids):
        y = x + TABLE.flatten()[: x.shape[0]]
        return y, y[ids]

    program = program_of(model, (torch.ones(4), tensor([0, 1])), ({0: Dim("n", max=12)}, None))
    lowbeam.export(program, tmp_path / "m.mlir")
    run = consumers.iree(tmp_path / "m.mlir", flags=["--iree-opt-level=O2"])
    assert_same(run(torch.ones(5), tensor([4, -2])), model(torch.ones(5), tensor([4, -2])))
    for call in [(torch.ones(1 << 20), tensor([0, 1])), (torch.ones(5), tensor([0, 1 << 40]))]:
        assert_fails(run, call, "RESOURCE_EXHAUSTED")


def test_what_the_ranges_prove_is_not_checked(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.places, self.recurrent = nn.Embedding(18, 4), nn.GRU(4, 4, bidirectional=True)
            self.stored = nn.Buffer(torch.arange(16))

        def forward(self, x):
            n = x.shape[0]
            counted = (x[:, 0] > 0).cumsum(0) + 1
            y = x.flip(0) + self.places(torch.arange(n) // 2) + self.places(self.stored[:n]) + self.places(counted)
            resized = F.interpolate(y[None], size=7, mode="linear")
            return self.recurrent(y)[0], y.sort(0).values, torch.searchsorted(torch.arange(99.0), x), resized

    lowbeam.export(Model(), tmp_path / "m.mlir", (torch.randn(5, 4),), dynamic_shapes=({0: Dim("n", max=16)},))
    messages = [line for line in (tmp_path / "m.mlir").read_text().splitlines() if "cf.assert" in line]
    assert any("n <= 16" in line for line in messages)
    assert all("the sizes must satisfy" in line for line in messages)


def test_checks_leave_onnx_runtimes_fusions_alone(tmp_path):
    import onnxruntime

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.mix = nn.Embedding(9, 8), nn.Linear(8, 8)

        def forward(self, ids):
            return F.gelu(self.mix(self.embed(ids))).sum(1)

    sizes = ({0: Dim("batch", max=4), 1: Dim("length", max=16)},)
    lowbeam.export(Model(), tmp_path / "m.onnx", (torch.zeros(2, 3, dtype=torch.int64),), dynamic_shapes=sizes)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(tmp_path / "m.onnx", options)
    assert "BiasGelu" in [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
