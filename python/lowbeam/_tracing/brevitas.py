"""Brevitas' layers can be exported only in its inference mode, in which each quantizer is plain arithmetic."""

from __future__ import annotations

import contextlib
import sys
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
            from brevitas.export.inference import quant_inference_mode

            stack.enter_context(quant_inference_mode(module))
            with torch.no_grad():
                call()
        if quantizers and (attention := sys.modules.get("brevitas.nn.quant_mha")):
            # Brevitas recognises self-attention by comparing tensor addresses, which fake tensors do not have.
            stack.enter_context(mock.patch.object(attention, "check_tensors_same_ptr", _are_one_tensor, create=True))
        yield


def _are_one_tensor(tensors: list[Any]) -> bool:
    values = [getattr(tensor, "value", tensor) for tensor in tensors]
    return all(value is values[0] for value in values)
