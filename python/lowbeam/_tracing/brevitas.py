"""Brevitas' layers can be exported only in its inference mode, in which each quantizer is plain arithmetic."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from lowbeam._native import Error


@contextlib.contextmanager
def inference_mode(module: torch.nn.Module, call: Callable[[], Any]) -> Iterator[None]:
    """Does nothing for a module without quantizers. The mode starts with one run of the module, which `call` makes."""
    proxies = sys.modules.get("brevitas.proxy.quant_proxy")
    quantizers: list[Any] = [
        part for part in module.modules() if proxies and isinstance(part, proxies.QuantProxyFromInjector)
    ]
    with contextlib.ExitStack() as stack:
        if quantizers and not any(quantizer.export_mode for quantizer in quantizers):
            if any(quantizer.training for quantizer in quantizers):
                raise Error(
                    "Brevitas' quantizers are in training mode, where calls change them; call model.eval() first"
                )
            stack.enter_context(_with_handlers(module))
            with torch.no_grad():
                call()
        if quantizers and (attention := sys.modules.get("brevitas.nn.quant_mha")):
            # Brevitas recognises self-attention by comparing tensor addresses, which fake tensors do not have.
            stack.enter_context(mock.patch.object(attention, "check_tensors_same_ptr", _are_one_tensor, create=True))
        yield


def _with_handlers(module: torch.nn.Module) -> Any:
    """Brevitas' handlers of the mode fail on quantizers that do not round, such as binary ones. Those need none."""
    from brevitas.export.inference.manager import InferenceManager, quant_inference_mode

    def needs_handler(part: Any) -> bool:
        return any(hasattr(inner, "float_to_int_impl") for inner in part.modules())

    class Manager(InferenceManager):  # type: ignore[misc]
        @classmethod
        def set_export_handler(cls, part: torch.nn.Module) -> None:
            if needs_handler(part):
                super().set_export_handler(part)

        @classmethod
        def set_export_mode(cls, model: torch.nn.Module, enabled: bool) -> None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Skipping .* because it does not have an export handler")
                super().set_export_mode(model, enabled)
            for part in model.modules():
                if getattr(part, "export_mode", False) and part.export_handler is None:
                    part.export_mode = False

    return quant_inference_mode(module, export_manager=Manager)


def _are_one_tensor(tensors: list[Any]) -> bool:
    values = [getattr(tensor, "value", tensor) for tensor in tensors]
    return all(value is values[0] for value in values)
