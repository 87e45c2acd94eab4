"""Finds and keeps the graphs for one kind of call.

An entry's name starts with a digest of what is known before a trace, so a few entries are candidates for a call. Its
header then says what else must hold.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch

from lowbeam import _native
from lowbeam._caching import partitions, process
from lowbeam._caching.digest import Unkeyable, digest_of, is_users
from lowbeam._caching.partitions import Record
from lowbeam._options import Options
from lowbeam._partition.partition import Partition
from lowbeam._partition.placement import Placement
from lowbeam._progress import logger
from lowbeam._tracing import decompositions
from lowbeam._tracing.capture import user_inputs
from lowbeam._tracing.dynamic_shapes import is_number
from lowbeam._tracing.example import Example
from lowbeam._tracing.operators import all_nodes

Checked = TypeVar("Checked")

# Checking a candidate takes a snapshot, so only the latest are tried.
_MOST_CANDIDATES = 16


@dataclass(frozen=True)
class Found(Generic[Checked]):
    name: str
    checked: Checked
    partition: Partition
    constants: dict[str, torch.Tensor]


class Store:
    def __init__(self, key: Callable[[], Any], example: Example, options: Options) -> None:
        """`key` gives whatever tells this code from other code, or raises `Unkeyable`."""
        self._disk, self._example, self._prefix = _native.DiskCache("graphs"), example, None
        self._decompositions_before = decompositions.use_count()
        obstacle = self._disk.obstacle() or (options.dryrun and "this is a dry run")
        with _explained():
            if obstacle:
                raise Unkeyable(obstacle)
            self._prefix = digest_of([process.settings(), repr(options), _form_of(example), key()])

    def find(
        self, check: Callable[[Record], Checked | None], skipped: Collection[str | None]
    ) -> Iterator[Found[Checked]]:
        """Yields each entry that fits the example's static sizes, and for whose header `check` gives something."""
        names = [name for name in self._disk.names() if name.startswith(self._prefix)] if self._prefix else []
        for name in [name for name in names if name not in skipped][:_MOST_CANDIDATES]:
            text, _, body = (self._disk.read(name) or b"").partition(b"\n")
            try:
                header = json.loads(text)
                if not all(map(_fits, self._example.leaves, header["shapes"])) or (checked := check(header)) is None:
                    continue
                found = partitions.from_record(json.loads(zlib.decompress(body)))
            except Exception as error:  # damage, or as in `_explained`
                logger.info("the cached graph %s is of no use: %s", name, str(error))
            else:
                logger.info("the graph comes from the cache")
                self._disk.note_use(name)
                yield Found(name, checked, *found)

    def keep(
        self, header: Callable[[], Record], placement: Placement, partition: Partition, constants: dict[str, Any]
    ) -> str | None:
        """Returns the entry's name, or None if there is none."""
        if self._prefix is None:
            return None
        with _explained():
            if decompositions.use_count() != self._decompositions_before:
                raise Unkeyable("it uses a registered decomposition, whose code a trace does not follow")
            _require_known_operators(placement)
            shapes = [_static_sizes(node.meta.get("val")) for node in user_inputs(placement.source.program)]
            text = json.dumps(header() | {"shapes": shapes}).encode()
            body = json.dumps(partitions.as_record(partition, constants)).encode()
            name = self._prefix + hashlib.sha256(text + body).hexdigest()[:16]
            if failure := self._disk.write(name, text + b"\n" + zlib.compress(body, 1)):
                raise Unkeyable(failure)
            return name
        return None


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Unkeyable as reason:
        logger.info("the graph is not cached, as %s", str(reason))  # a handler may keep its arguments
    except Exception as error:  # a key looks into the user's objects, which may raise anything
        logger.info("the graph is not cached, as making its key failed with %s", repr(error))


def _form_of(example: Example) -> list[Any]:
    """Sizes and numbers are left out, since a graph may take many."""

    def form(leaf: Any) -> Any:
        if torch.is_tensor(leaf):
            return type(leaf), leaf.dtype, leaf.dim(), leaf.device, str(leaf.layout), leaf.requires_grad
        return type(leaf) if is_number(leaf) else leaf

    return [example.positional_count, example.paths, list(map(form, example.leaves))]


def _static_sizes(value: Any) -> list[int | None]:
    return [size if type(size) is int else None for size in value.shape] if torch.is_tensor(value) else []


def _fits(leaf: Any, sizes: list[int | None]) -> bool:
    return all(size is None or size == leaf.size(axis) for axis, size in enumerate(sizes))


def _require_known_operators(placement: Placement) -> None:
    if placement.steps:
        raise Unkeyable("some of its operators run in PyTorch")
    for node in all_nodes((placement.source.original or placement.source.program).graph_module):
        # An operator that is named after an installed package has that package's version.
        if (space := getattr(node.target, "namespace", "aten")) not in ("aten", "higher_order") and is_users(space):
            raise Unkeyable(f"a trace does not follow the code of {node.target}")
