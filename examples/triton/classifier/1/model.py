"""Runs the engine file beside it in Triton's Python backend, whose Python needs lowbeam and no torch.

tritonserver --model-repository examples/triton
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import lowbeam
import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self._engine = lowbeam.load(Path(__file__).with_name("model.lbe"))
        if self._engine.state():
            raise lowbeam.Error("the model has state, which all clients would share")
        if json.loads(arguments["model_config"])["max_batch_size"] and (obstacle := self._engine.batch_limit()[1]):
            raise lowbeam.Error(f"set max_batch_size to 0, as {obstacle}")

    def execute(self, requests: list[Any]) -> list[Any]:
        """Triton batches only requests whose other sizes agree. If a batch fails, each of its requests is run alone."""
        names = [port.name for port in self._engine.inputs]
        calls = [[triton.get_input_tensor_by_name(request, name).as_numpy() for name in names] for request in requests]
        try:
            return list(map(self._response, self._run(calls)))
        except lowbeam.Error as error:
            if len(requests) > 1:
                return [self.execute([request])[0] for request in requests]
            return [triton.InferenceResponse(error=triton.TritonError(str(error)))]

    def _run(self, calls: list[list[Any]]) -> list[Any]:
        if len(calls) == 1:
            return [self._engine.run(calls[0])]
        for call in calls:
            self._engine.check_inputs(call)
        outputs = self._engine.run([np.concatenate(parts) for parts in zip(*calls, strict=True)])
        starts = np.cumsum([len(call[0]) for call in calls])[:-1]
        return list(zip(*(np.split(output, starts) for output in outputs), strict=True))

    def _response(self, outputs: Any) -> Any:
        pairs = zip(self._engine.outputs, outputs, strict=True)
        return triton.InferenceResponse([triton.Tensor(port.name, array) for port, array in pairs])
