"""Two ways to prove that a tensor's elements are unchanged: a seal, which is free to check, and a checksum."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Sequence
from typing import ClassVar

import torch

from lowbeam import _native, _torch_private
from lowbeam._runtime.arrays import on_host
from lowbeam._tracing.capture import can_be_viewed, view_of


class Seal:
    """One unbroken period during which a storage has PyTorch's copy-on-write mark, and so has not been written to."""

    count = 0
    """The number of seals made so far. While it is unchanged, no storage has lost its mark and been marked again."""
    _latest: ClassVar[weakref.WeakKeyDictionary[torch.UntypedStorage, Seal]] = weakref.WeakKeyDictionary()
    _lock = threading.Lock()

    @staticmethod
    def on(tensor: torch.Tensor, may_renew: bool) -> Seal | None:
        """Returns the tensor's seal, or None if it cannot be sealed.

        A broken seal is replaced only if `may_renew`, because whoever broke it may have kept a writable pointer.
        """
        if not can_be_viewed(tensor):
            return None
        storage = tensor.untyped_storage()
        with Seal._lock:
            if seal := Seal._latest.get(storage):
                if _torch_private.is_copy_on_write(tensor):
                    return seal
                if not may_renew:
                    return None
            Seal.count += 1
            Seal._latest[storage] = seal = Seal()
            return seal if _torch_private.mark_copy_on_write(tensor) else None

    def is_intact_on(self, tensor: torch.Tensor) -> bool:
        return _torch_private.is_copy_on_write(tensor) and Seal._latest.get(tensor.untyped_storage()) is self


class Checksums:
    """Checksums of tensors whose addresses do not change. The tensors are not kept alive."""

    def __init__(self, tensors: Sequence[torch.Tensor], threads: int) -> None:
        self._threads = threads
        self._views = [view_of(tensor) if tensor.is_cpu and can_be_viewed(tensor) else None for tensor in tensors]
        self.first = self._of(tensors)

    def changed(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        """The indices of the tensors that have changed. They must have their original addresses and layouts."""
        now = self._of(tensors)
        return [] if now == self.first else [index for index, old in enumerate(self.first) if now[index] != old]

    def _of(self, tensors: Sequence[torch.Tensor]) -> list[bytes]:
        arrays = [view or on_host(tensor) for view, tensor in zip(self._views, tensors, strict=True)]
        return _checksummer().checksums(arrays, self._threads) if arrays else []


@functools.cache
def _checksummer() -> _native.Checksummer:
    return _native.Checksummer(os.fsencode(_torch_private.library_path()))
