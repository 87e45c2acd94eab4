"""The Open Inference Protocol, also known as KServe v2, for any engine."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pydantic
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lowbeam._engine import Engine, Port
from lowbeam._native import Error, __version__
from lowbeam._progress import logger
from lowbeam.serve import _tensors
from lowbeam.serve._batching import Batcher
from lowbeam.serve._errors import Refusal, blaming_the_request, parsed
from lowbeam.serve._limits import Limits
from lowbeam.serve._metrics import Metrics
from lowbeam.serve._tensors import Array

_HEADER_LENGTH = "Inference-Header-Content-Length"
_VERSION = "1"
# Less JSON than this is handled sooner than a thread could be woken.
_SMALL = 4096

Size = Annotated[int, pydantic.Field(ge=0, lt=2**62)]


class _Schema(pydantic.BaseModel, strict=True, extra="forbid"):
    pass


class _InputParameters(_Schema):
    binary_data_size: Size | None = None
    content_type: str | None = None


class _Input(_Schema):
    name: str
    shape: Annotated[list[Size], pydantic.Field(max_length=32)]
    datatype: str
    parameters: _InputParameters | None = None
    data: list[Any] | None = None


class _OutputParameters(_Schema):
    binary_data: bool | None = None


class _Output(_Schema):
    name: str
    parameters: _OutputParameters | None = None


class _Parameters(_Schema):
    binary_data_output: bool = False
    priority: int | None = None
    timeout: int | None = None
    content_type: str | None = None


class _Inference(_Schema):
    id: str | None = None
    model_name: str | None = None
    parameters: _Parameters | None = None
    inputs: Annotated[list[_Input], pydantic.Field(fail_fast=True)]
    outputs: Annotated[list[_Output], pydantic.Field(fail_fast=True)] | None = None


class ServedEngine:
    def __init__(self, name: str, engine: Engine, limits: Limits, metrics: Metrics) -> None:
        if engine.pytorch_operators or engine.engine_count != 1:
            raise Error(f"{name!r} runs partly in PyTorch; a server takes only models that are compiled whole")
        if state := engine.state():
            raise Error(
                f"{name!r} keeps state in {next(iter(state))!r}, which all clients would share; "
                "make that an input and an output of the model"
            )
        self.name, self._engine, self._rows = name, engine, metrics.batch_rows.labels(name)
        self._inputs, self._outputs = engine.inputs, engine.outputs
        most_rows, obstacle = engine.batch_limit()
        if obstacle:
            logger.warning("%r runs one request at a time, as %s", name, obstacle)
        self._is_batched = not obstacle
        self._batcher = Batcher(self._run, min(most_rows, limits.max_batch_size))

    def metadata(self) -> dict[str, Any]:
        inputs, outputs = (list(map(_tensors.described, ports)) for ports in (self._inputs, self._outputs))
        return {"name": self.name, "versions": [_VERSION], "platform": "lowbeam", "inputs": inputs, "outputs": outputs}

    def config(self) -> dict[str, Any]:
        """What clients read of Triton's configuration. With a `max_batch_size` of 0, the shapes include the batch."""

        def entry(port: dict[str, Any]) -> dict[str, Any]:
            return {"name": port["name"], "data_type": f"TYPE_{port['datatype']}", "dims": port["shape"]}

        ports = {side: list(map(entry, self.metadata()[f"{side}s"])) for side in ("input", "output")}
        return {"name": self.name, "platform": "lowbeam", "max_batch_size": 0, **ports}

    async def infer(self, body: bytearray, json_length: int) -> Response:
        is_small = json_length < _SMALL
        asked, arrays = (
            self._read(body, json_length) if is_small else await run_in_threadpool(self._read, body, json_length)
        )
        wanted = self._wanted(asked)
        rows = len(arrays[0]) if self._is_batched else 0
        kind = tuple(array.shape[1:] for array in arrays) if rows else object()
        with blaming_the_request():
            outputs = await self._batcher.result_for(arrays, rows, kind)
        if sum(outputs[index].size for index, is_binary in wanted.items() if not is_binary) < _SMALL // 16:
            return self._response(asked, wanted, outputs)
        return await run_in_threadpool(self._response, asked, wanted, outputs)

    def _read(self, body: bytearray, json_length: int) -> tuple[_Inference, list[Array]]:
        asked, rest = parsed(_Inference, body[:json_length]), memoryview(body)[json_length:]
        ports = {port.name: port for port in self._inputs}
        if sorted(names := [given.name for given in asked.inputs]) != sorted(ports):
            raise Refusal(400, f"{self.name!r} takes the inputs {list(ports)}, not {names!r:.200}")
        arrays = {}
        for given in asked.inputs:
            size = given.parameters.binary_data_size if given.parameters else None
            arrays[given.name] = _array_of(ports[given.name], given, None if size is None else rest[:size])
            rest = rest[size or 0 :]
        if rest:
            raise Refusal(400, f"the body ends with {len(rest):,} bytes that belong to no input")
        ordered = [arrays[name] for name in ports]
        with blaming_the_request():  # in a batch, sizes that the model refuses could pass
            self._engine.check_inputs(ordered)
        return asked, ordered

    def _wanted(self, asked: _Inference) -> dict[int, bool]:
        """The index of each output that is asked for, and whether as binary data."""
        names, wanted = [port.name for port in self._outputs], {}
        by_default = bool(asked.parameters and asked.parameters.binary_data_output)
        for output in asked.outputs or [_Output(name=name) for name in names]:
            if output.name not in names:
                raise Refusal(400, f"{self.name!r} has the outputs {names}, and no {output.name!r:.80}")
            is_binary = output.parameters.binary_data if output.parameters else None
            wanted[names.index(output.name)] = by_default if is_binary is None else is_binary
        return wanted

    def _run(self, calls: list[list[Array]]) -> list[list[Array]]:
        if len(calls) == 1:
            self._rows.observe(len(calls[0][0]) if self._is_batched else 1)
            return [self._engine.run(calls[0])]
        ends = np.cumsum([len(call[0]) for call in calls])
        self._rows.observe(int(ends[-1]))
        outputs = self._engine.run([np.concatenate(parts) for parts in zip(*calls, strict=True)])
        return [[output[end - len(call[0]) : end] for output in outputs] for call, end in zip(calls, ends, strict=True)]

    def _response(self, asked: _Inference, wanted: dict[int, bool], outputs: list[Array]) -> Response:
        records, blobs = [], []
        for index, is_binary in wanted.items():
            array = outputs[index]
            data = {"parameters": {"binary_data_size": array.nbytes}} if is_binary else {"data": array.ravel().tolist()}
            records.append(_tensors.described(self._outputs[index]) | {"shape": array.shape} | data)
            blobs += [array.tobytes()] if is_binary else []
        answer = {"model_name": self.name, "model_version": _VERSION, "outputs": records}
        text = json.dumps(answer | ({} if asked.id is None else {"id": asked.id})).encode()
        if not blobs:
            return Response(text, media_type="application/json")
        return Response(b"".join([text, *blobs]), 200, {_HEADER_LENGTH: str(len(text))}, "application/octet-stream")


def _array_of(port: Port, given: _Input, raw: memoryview | None) -> Array:
    if given.datatype != (datatype := _tensors.described(port)["datatype"]):
        raise Refusal(400, f"input {port.name!r} is {given.datatype:.20}, but the model takes {datatype}")
    if raw is not None and given.data is None:
        return _tensors.from_bytes(port, given.shape, raw)
    if raw is None and given.data is not None:
        return _tensors.from_json(port, given.shape, given.data)
    raise Refusal(400, f"input {port.name!r} must have either data or a binary_data_size")


def routes(engines: Mapping[str, ServedEngine]) -> list[Route]:
    def engine_of(request: Request) -> ServedEngine:
        name, version = request.path_params["name"], request.path_params.get("version", _VERSION)
        if name not in engines:
            raise Refusal(404, f"there is no engine named {name!r:.80}; this server has {list(engines)}")
        if version != _VERSION:
            raise Refusal(404, f"{name!r} has only version {_VERSION}")
        return engines[name]

    async def server_metadata(_: Request) -> Response:
        return JSONResponse({"name": "lowbeam", "version": __version__, "extensions": ["binary_tensor_data"]})

    async def model_metadata(request: Request) -> Response:
        return JSONResponse(engine_of(request).metadata())

    async def model_config(request: Request) -> Response:
        return JSONResponse(engine_of(request).config())

    async def model_ready(request: Request) -> Response:
        return JSONResponse({"name": engine_of(request).name, "ready": True})

    async def infer(request: Request) -> Response:
        body = request.scope["body"]
        length = request.headers.get(_HEADER_LENGTH, str(len(body)))
        if not length.isdecimal() or len(length) > 20 or int(length) > len(body):
            raise Refusal(400, f"{_HEADER_LENGTH} is {length!r:.40}, but the body has {len(body):,} bytes")
        return await engine_of(request).infer(body, int(length))

    found = [Route("/v2", server_metadata)]
    for model in ("/v2/models/{name:path}/versions/{version}", "/v2/models/{name:path}"):
        found += [Route(f"{model}/infer", infer, methods=["POST"]), Route(f"{model}/ready", model_ready)]
        found += [Route(f"{model}/config", model_config), Route(model, model_metadata)]
    return found
