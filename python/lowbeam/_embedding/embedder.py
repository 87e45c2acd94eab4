"""The compiled embedding model."""

from __future__ import annotations

import contextlib
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lowbeam._engine import Engine
from lowbeam._native import Error
from lowbeam._progress import show, step

if TYPE_CHECKING:
    from lowbeam._embedding.inputs import Inputs, Passage

Vectors = NDArray[np.float32]

# Enough rows for the matmuls to reach their full speed, and few enough for a layer's values to stay in the cache.
BATCH_TOKENS = 2048
# Texts are tokenized and sorted this many at a time, so that memory does not grow with their number.
_WINDOW = 8192


class Embedder:
    """A sentence embedding model, made by `lowbeam.compile_embedder` or `lowbeam.load_embedder`.

    Any number of threads may use it at once. It can be pickled, and used in a forked child.
    """

    def __init__(self, engine: Engine, inputs: Inputs) -> None:
        self.engine, self.inputs = engine, inputs
        shapes = [port.shape for port in engine.outputs]
        if [len(shape) for shape in shapes] != [2] or shapes[0][1] < 1:
            raise Error("the embedder is damaged: its graph does not fit its description; compile it again")
        self._width: int = shapes[0][1]

    def encode(
        self,
        texts: str | Iterable[str],
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        show_progress_bar: bool = True,
        batch_size: int | None = None,
        convert_to_numpy: bool = True,
    ) -> Vectors:
        """Returns a row for each text, in their order, or one vector for a single string.

        As in sentence-transformers, a text is cut at `max_seq_length` tokens. A warning says how many were.

        Args:
            prompt_name: One of `prompts`, to put before each text. By default, the model's default prompt.
            prompt: Any other string to put there.
            normalize_embeddings: Scales each vector to length 1, which many models do anyway.
            truncate_dim: Keeps only this many leading components, before any scaling.
            show_progress_bar: Whether work that takes over a second shows its progress on a terminal.
            batch_size: Has no effect, as batches are made by length. It is for calls of sentence-transformers.
            convert_to_numpy: Must be true, and is there for the same reason.
        """
        if not convert_to_numpy:
            raise Error("an embedder gives only NumPy arrays; pass the result to torch.from_numpy")
        if isinstance(texts, bytes | Mapping) or not isinstance(texts, Iterable):
            raise Error(f"texts must be a string or a list of strings, not {type(texts).__name__}")
        each = [texts] if isinstance(texts, str) else list(texts)
        vectors, done, truncated = np.empty((len(each), self.checked_dimension(truncate_dim)), np.float32), 0, 0
        with step("embedding") if show_progress_bar else contextlib.nullcontext():
            for start in range(0, len(each), _WINDOW):
                passages = self.inputs.tokenize(each[start : start + _WINDOW], prompt_name, prompt, start)
                truncated += sum(passage.is_truncated for passage in passages)
                for batch in batches_by_length(passages):
                    found = self.embed([passages[index] for index in batch])
                    vectors[start + np.array(batch)] = found[:, : vectors.shape[1]]
                    show(f"embedded {(done := done + len(batch)):,} of {len(each):,} texts")
        if truncated:
            message = f"{truncated:,} of {len(each):,} texts were cut to the model's {self.max_seq_length} tokens"
            warnings.warn(message, stacklevel=2)
        vectors = normalized(vectors) if normalize_embeddings else vectors
        return vectors[0] if isinstance(texts, str) else vectors

    def encode_query(self, texts: str | Iterable[str], **options: Any) -> Vectors:
        """As `encode`, with the model's prompt for queries if it has one."""
        return self.encode(texts, **self._with_prompt_among(("query",), options))

    def encode_document(self, texts: str | Iterable[str], **options: Any) -> Vectors:
        """As `encode`, with the model's prompt for documents if it has one."""
        return self.encode(texts, **self._with_prompt_among(("document", "passage", "corpus"), options))

    def _with_prompt_among(self, names: Sequence[str], options: dict[str, Any]) -> dict[str, Any]:
        if options.get("prompt") is not None or options.get("prompt_name") is not None:
            return options
        return options | {"prompt_name": next((name for name in names if name in self.prompts), None)}

    def embed(self, passages: Sequence[Passage]) -> Vectors:
        """Runs one batch."""
        return np.asarray(self.engine(**self.inputs.padded(passages)), np.float32)

    def checked_dimension(self, wanted: Any) -> int:
        if wanted is None:
            return self.dimension
        if not hasattr(wanted, "__index__") or not 1 <= wanted <= self._width:
            raise Error(f"the model's embeddings can be cut to between 1 and {self._width} numbers, not {wanted!r:.80}")
        return operator.index(wanted)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one engine file with the graph, the weights, the tokenizer and the prompts."""
        self.engine.save(path)

    @property
    def dimension(self) -> int:
        return min(self.inputs.settings.truncate_dim or self._width, self._width)

    @property
    def max_seq_length(self) -> int:
        return self.inputs.settings.max_length

    @property
    def prompts(self) -> dict[str, str]:
        return dict(self.inputs.settings.prompts)

    def __repr__(self) -> str:
        return f"<lowbeam.Embedder ({self.dimension} dimensions, from up to {self.max_seq_length} tokens)>"


def batches_by_length(passages: Sequence[Passage]) -> Iterator[list[int]]:
    """Yields the indices of each batch, the longest first. The engine skips what little padding remains."""
    order = sorted(range(len(passages)), key=lambda index: -len(passages[index].ids))
    start = 0
    while start < len(order):
        count = max(BATCH_TOKENS // len(passages[order[start]].ids), 1)
        yield order[start : start + count]
        start += count


def normalized(vectors: Vectors) -> Vectors:
    vectors /= np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return vectors
