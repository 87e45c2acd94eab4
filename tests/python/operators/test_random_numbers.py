"""Random operators do not draw PyTorch's numbers, so their distributions are tested."""

import lowbeam
import pytest
import torch
from support import assert_same, consumers
from support.small_models import Function

COUNT = 40_000


def draws(x):
    chances = torch.tensor([0.1, 0.0, 0.6, 0.3])
    return {
        "uniform": torch.rand_like(x),
        "normal": torch.randn(COUNT),
        "shifted": x.clone().normal_(3, 2),
        "integers": torch.randint(-2, 5, (COUNT,)),
        "coins": torch.bernoulli(x + 0.2),
        "waits": x.clone().exponential_(4),
        "with_replacement": chances.multinomial(COUNT, True),
        "first_of_two": chances.expand(COUNT, 4).multinomial(2)[:, 0],
        "order": torch.randperm(50),
    }


@pytest.fixture(scope="module")
def program():
    return torch.export.export(Function(draws), (torch.zeros(COUNT),))


def test_each_has_its_distribution(program):
    ours, theirs = lowbeam.compile(program)(torch.zeros(COUNT)), draws(torch.zeros(COUNT))
    for name, sample in ours.items():
        assert sample.dtype == theirs[name].dtype
        points = theirs[name][:200]
        shares = [(values[:, None] <= points).double().mean(0) for values in (sample, theirs[name])]
        assert (shares[0] - shares[1]).abs().max() < 0.015, name
    uniform = ours["uniform"]
    assert (
        torch.corrcoef(torch.stack([uniform, uniform.roll(1), ours["normal"], ours["waits"]])).triu(1).abs().max()
        < 0.02
    )


def test_the_seed_is_state_that_every_target_shares(program, tmp_path):
    engine, x = lowbeam.compile(program), torch.zeros(COUNT)
    first, second = engine(x), engine(x)
    assert not torch.equal(first["uniform"], second["uniform"])
    engine.reset_state({"random_seed": torch.tensor(1)})
    assert_same(engine(x), second)
    uniform, *_, seed = consumers.onnx(program, tmp_path)(x, torch.tensor(1))
    assert torch.equal(uniform, second["uniform"])
    assert seed == 2


@pytest.mark.parametrize("consumer", [consumers.fx, pytest.param(consumers.linalg, marks=pytest.mark.slow)])
def test_mlir_and_fx_draw_the_same_numbers(consumer, tmp_path):
    x = torch.zeros(100)
    program = torch.export.export(
        Function(lambda x: (torch.rand_like(x), torch.randn(50), torch.randint(9, (50,)))), (x,)
    )
    state = [] if consumer is consumers.fx else [torch.tensor(0)]
    assert_same(list(consumer(program, tmp_path)(x, *state))[:3], lowbeam.compile(program)(x))
