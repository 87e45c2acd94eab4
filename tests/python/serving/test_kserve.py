"""The Open Inference Protocol, through Triton's own client."""

import json

import lowbeam
import numpy as np
import pytest
import torch
import tritonclient.http as triton
from support import assert_same, manual_props
from support.servers import held, serving, wait_until
from torch import nn
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 3)

    def forward(self, ids, mask):
        scores = self.table(ids) * mask[..., None]
        return {"scores": scores.half(), "best": scores.sum(1).argmax(-1)}


class Centering(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


def call(seed, batch=1, length=4):
    chance = np.random.default_rng(seed)
    return {"ids": chance.integers(10, size=(batch, length)), "mask": chance.random((batch, length)) < 0.8}


def inputs_of(arrays, is_binary=True):
    return [
        triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, is_binary)
        for name, x in arrays.items()
    ]


def as_json(arrays, **changes):
    def record(name, x):
        return {"name": name, "shape": x.shape, "datatype": np_to_triton_dtype(x.dtype), "data": x.tolist()}

    first, *others = (record(*item) for item in arrays.items())
    return {"inputs": [first | changes, *others]}


@pytest.fixture(scope="module")
def model():
    return Tagger().eval()


@pytest.fixture(scope="module")
def engines(model):
    example = {name: torch.from_numpy(x) for name, x in call(0, 2).items()}
    sizes = {name: {0: "batch", 1: "length"} for name in example}
    centering = lowbeam.compile(Centering(), (torch.ones(2, 3),), dynamic_shapes={0: "batch"})
    return {"tagger": lowbeam.compile(model, kwargs=example, dynamic_shapes=sizes), "centering": centering}


@pytest.fixture(scope="module")
def server(engines):
    with serving(engines) as server:
        yield server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


def expected_for(model, arrays):
    return model(**{name: torch.from_numpy(x) for name, x in arrays.items()})


def test_the_metadata_has_the_models_names(client):
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("tagger", "1")) == (True,) * 3
    assert (client.is_model_ready("other"), client.is_model_ready("tagger", "2")) == (False, False)
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_config("tagger")["input"][1] == {"name": "mask", "data_type": "TYPE_BOOL", "dims": [-1, -1]}
    metadata = client.get_model_metadata("tagger")
    assert [tuple(port.values()) for port in metadata["inputs"] + metadata["outputs"]] == [
        ("ids", "INT64", [-1, -1]),
        ("mask", "BOOL", [-1, -1]),
        ("scores", "FP16", [-1, -1, 3]),
        ("best", "INT64", [-1]),
    ]


@pytest.mark.parametrize("is_binary", [True, False])
def test_tensors_come_and_go_in_either_form(client, model, is_binary):
    arrays = call(1, 30, 90)
    expected = expected_for(model, arrays)
    result = client.infer("tagger", inputs_of(arrays, is_binary)[::-1], request_id="mine")
    assert_same({name: result.as_numpy(name).copy() for name in expected}, expected)
    assert result.get_response()["id"] == "mine"
    some = client.infer("tagger", inputs_of(arrays), outputs=[triton.InferRequestedOutput("best", is_binary)])
    assert (some.as_numpy("scores"), some.as_numpy("best").tolist()) == (None, expected["best"].tolist())


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"name": "idz"}, "takes the inputs ['ids', 'mask'], not ['idz', 'mask']"),
        ({"datatype": "INT32"}, "is INT32, but the model takes INT64"),
        ({"shape": [1, 5]}, "has 4 numbers, but its shape [1, 5] needs 5"),
        ({"shape": [2, 2]}, "input 'mask' has shape [1, 4]"),
        ({"shape": [-1, 4]}, "inputs.0.shape.0"),
        ({"shape": [0, 2**61, 2**61], "data": []}, "impossible shape"),
        ({"data": [1, 2, 3, 1.5]}, "data that is not INT64"),
        ({"data": [1, 2, 3, 2**70]}, "a number that INT64 cannot hold"),
        ({"data": [1, 2, 3, 99]}, "99"),
        ({"data": None}, "either data or a binary_data_size"),
        ({"data": None, "parameters": {"binary_data_size": 32}}, "has 0 bytes"),
        ({"parameters": {"shared_memory_region": "a"}}, "shared_memory_region"),
    ],
)
def test_a_bad_input_is_named(server, changes, complaint):
    status, body = server.ask("/v2/models/tagger/infer", as_json(call(0), **changes))
    assert status == 400
    assert complaint in json.loads(body)["error"]


def test_the_client_shows_the_message(client):
    with pytest.raises(InferenceServerException, match=r"has the outputs \['scores', 'best'\], and no 'x'"):
        client.infer("tagger", inputs_of(call(0)), outputs=[triton.InferRequestedOutput("x")])


def answers_after_waiting(server, name, engine, calls, monkeypatch):
    """Returns each call's status and outputs, and the rows of each run of the engine."""
    with held(monkeypatch, engine, "run") as runs:
        connections = [server.send(f"/v2/models/{name}/infer", as_json(calls[0]))]
        wait_until(lambda: runs)
        connections += [server.send(f"/v2/models/{name}/infer", as_json(arrays)) for arrays in calls[1:]]
        wait_until(lambda: server.metric("requests_in_flight") == len(calls))
    responses = [connection.getresponse() for connection in connections]
    return [(each.status, json.load(each).get("outputs")) for each in responses], [len(x[0]) for (x,) in runs]


def test_requests_are_batched_and_a_bad_one_fails_alone(server, engines, model, monkeypatch):
    calls = [call(0), call(1, 2), call(2, 3), call(3, 1, 5), call(4), call(5, 2)]
    calls[4]["ids"][0, 0] = 99
    answers, rows = answers_after_waiting(server, "tagger", engines["tagger"], calls, monkeypatch)
    assert [status for status, _ in answers] == [200, 200, 200, 200, 400, 200]
    assert 2 + 3 + 1 + 2 in rows
    for arrays, (status, outputs) in zip(calls, answers, strict=True):
        assert status != 200 or outputs[0]["data"] == expected_for(model, arrays)["scores"].flatten().tolist()


def test_rows_that_mix_are_never_batched(server, engines, monkeypatch):
    calls = [{"x": np.float32([[0, 0, 0], [2, 2, 2]]) + number} for number in range(4)]
    answers, rows = answers_after_waiting(server, "centering", engines["centering"], calls, monkeypatch)
    assert (rows, [outputs[0]["data"] for _, outputs in answers]) == ([2] * 4, [[-1, -1, -1, 1, 1, 1]] * 4)


def test_the_work_of_a_client_that_left_is_not_done(server, engines, monkeypatch):
    with held(monkeypatch, engines["tagger"], "run") as runs:
        first = server.send("/v2/models/tagger/infer", as_json(call(0)))
        wait_until(lambda: runs)
        second = server.send("/v2/models/tagger/infer", as_json(call(1, 7)))
        wait_until(lambda: server.metric("requests_in_flight") == 2)
        second.close()
        wait_until(lambda: server.metric("requests_total", status="499") == 1)
    assert first.getresponse().status == server.ask("/v2/models/tagger/infer", as_json(call(2)))[0] == 200
    assert [len(x[0]) for (x,) in runs] == [1, 1]


def test_a_model_with_state_is_refused():
    engine = lowbeam.compile(manual_props.Decoder().eval(), (torch.tensor([1]), torch.tensor([0])))
    with pytest.raises(lowbeam.Error, match="'decoder' keeps state in 'cache', which all clients would share"):
        lowbeam.serve.app({"decoder": engine})
