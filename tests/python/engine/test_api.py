"""Calling an engine from Python."""

import os
import subprocess
import sys
import threading

import lowbeam
import numpy as np
import pytest
import torch
from support import assert_same
from support.small_models import Function, Nested, Tagger, export_tagger, nested_call, tagger_inputs
from torch import nn
from torch.export import Dim


@pytest.fixture(scope="module")
def tagger():
    model = Tagger().requires_grad_(False)
    return model, lowbeam.compile(export_tagger(model), threads=2)


def test_structure_of_arguments_and_result_is_the_models():
    sizes = {"pair": [{0: Dim("rows")}] * 2, "times": None, "mask": None, "mode": None}
    engine = lowbeam.compile(
        Nested(), *nested_call(), dynamic_shapes=sizes | {"extras": {"scale": None, "shift": None}}
    )
    (pair, times), kwargs = nested_call(5)
    expected = Nested()(pair, times, **kwargs)
    reordered = dict(reversed(kwargs["extras"].items()))
    actual = engine(times=times, extras=reordered, pair=pair, mode="sum")
    assert (actual["rows"], actual["mode"], actual["parts"][1][1]) == (5, "sum", None)
    assert_same([actual["total"], actual["parts"][0]], [expected["total"], expected["parts"][0]])
    assert actual["parts"][1][0].data_ptr() != pair[0].data_ptr()

    with pytest.raises(lowbeam.Error, match="input 'times' is 3, but exporting fixed it at 2"):
        engine(pair, 3, **kwargs)
    with pytest.raises(lowbeam.Error, match="pair has 1 items, but the model was exported with 2"):
        engine(pair[:1], times, **kwargs)
    with pytest.raises(lowbeam.Error, match=r"extras has the keys \['scale'\]"):
        engine(pair, times, **kwargs | {"extras": {"scale": torch.randn(4)}})


def test_keywords_go_by_position_only_where_their_order_is_known():
    model, inputs = Tagger(), tagger_inputs(2, 5)
    backwards = dict(reversed(inputs.items()))
    assert_same(lowbeam.compile(model, kwargs=backwards)(*inputs.values()), model(**inputs))
    with pytest.raises(lowbeam.Error, match="pass 'mask', 'ids' by keyword"):
        lowbeam.compile(torch.export.export(model, (), backwards))(*inputs.values())


def test_any_strides_and_numpy(tagger):
    model, engine = tagger
    ids, mask = torch.randint(11, (9, 4)).t()[1:, ::2], torch.rand(5).requires_grad_().expand(3, 5)
    assert_same(engine(ids, mask), model(ids, mask))
    result = engine(ids.numpy()[::-1], mask.detach().numpy().astype(">f4"))
    assert isinstance(result, np.ndarray)
    assert_same(result, model(ids.flip(0), mask))
    assert engine(**tagger_inputs(0, 3)).shape == (0, 3, 11)
    assert repr(engine) == "<lowbeam.Engine (ids: int64[batch, length], mask: float32[batch, length])>"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"idz": torch.zeros(1)}, "no argument named 'idz'; it takes 'ids', 'mask'"),
        ({"ids": torch.zeros(2, 5)}, "input 'ids' is float32, but the model was exported for int64"),
        ({"ids": torch.zeros(5).long()}, r"input 'ids' has shape \[5\], but its rank must be 2"),
        (tagger_inputs(2, 33), "length must be from 1 to 32, not 33"),
        ({"mask": torch.zeros(2, 4)}, r"'mask' has shape \[2, 4\], but axis 1 must be 5, as 'ids' set length = 5"),
        (
            {"ids": torch.full((2, 5), 11)},
            r"embedding.default \(small_models.py:\d+, in embed\): index 11 is out of range",
        ),
        ({"ids": torch.full((2, 5), -1)}, "index -1 is out of range"),
        ({"ids": [[1, 2]]}, "input 'ids' must be a torch tensor or a NumPy array, not list"),
        ({"mask": torch.zeros(2, 5, dtype=torch.complex64)}, "input 'mask' is torch.complex64, but must be real"),
        ({"mask": torch.zeros(2, 5).to_sparse()}, "input 'mask': it must be a dense tensor"),
        ({"mask": np.full((2, 5), "text")}, "input 'mask': it must be a dense tensor"),
        ({"mask": torch.zeros(2, 5, device="meta")}, "input 'mask' is on meta"),
    ],
)
def test_bad_input_is_refused_and_does_no_harm(tagger, change, message):
    model, engine = tagger
    inputs = tagger_inputs(2, 5)
    with pytest.raises(lowbeam.Error, match=message):
        engine(**inputs | change)
    assert_same(engine(**inputs), model(**inputs))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lowbeam.compile(42), "source must be a module, an exported program or a path, not int"),
        (lambda: lowbeam.compile(nn.ReLU(), torch.ones(1)), "args must be a tuple"),
        (lambda: lowbeam.compile(nn.Linear(3, 2), (torch.ones(4),)), "torch.export cannot capture the model"),
        (lambda: lowbeam.compile(nn.ReLU(), (torch.ones(1),), threads=0), "threads must be from 1 to 1024, not 0"),
        (lambda: lowbeam.compile(nn.ReLU(), (torch.ones(1),), device="tpu"), "no engine for the device 'tpu'"),
        (lambda: lowbeam.compile("m.pt2", (torch.ones(1),)), "a file fixes its own inputs"),
        (lambda: lowbeam.load("absent.lbe"), "absent.lbe: cannot open the file"),
    ],
)
def test_bad_arguments_to_compile(call, message):
    with pytest.raises(lowbeam.Error, match=message):
        call()


def test_the_engine_owns_its_weights():
    model, inputs = Tagger(), tagger_inputs(2, 5)
    engine, expected = lowbeam.compile(model, kwargs=inputs), model(**inputs)
    for parameter in model.parameters():
        parameter.zero_()
    assert_same(engine(**inputs), expected)


def test_a_call_releases_the_gil():
    x = torch.randn(1500, 1500)
    engine = lowbeam.compile(Function(lambda x: x @ x), (x,), threads=1)
    caller = threading.Thread(target=lambda: (engine(x.numpy()), order.append("call returned")))
    order = []
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the caller keeps the GIL until it lets go by itself
    try:
        caller.start()
        order.append("main thread ran")
        caller.join()
    finally:
        sys.setswitchinterval(interval)
    assert order == ["main thread ran", "call returned"]


def test_files_run_without_torch_and_in_a_forked_child(tagger, tmp_path):
    model, _ = tagger
    torch.export.save(export_tagger(model), tmp_path / "m.pt2")
    script = """
import os, sys
import numpy as np
import lowbeam
engine = lowbeam.compile(sys.argv[1], threads=3)
inputs = np.ones((8, 32), np.int64), np.ones((8, 32), np.float32)
before = engine(*inputs)
assert "torch" not in sys.modules
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
assert (engine(*inputs) == before).all()
del engine
"""
    subprocess.run([sys.executable, "-c", script, os.fspath(tmp_path / "m.pt2")], check=True, timeout=60)
