"""What one server takes on."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from lowbeam._native import Error
from lowbeam.serve._errors import Refusal

# Ordinary text has about four characters to a token.
_MOST_CHARACTERS_TO_A_TOKEN = 16


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int
    max_requests: int
    max_tokens: int
    max_batch_size: int

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if type(value) is not int or value < 1:
                raise Error(f"{name} must be a positive integer, not {value!r}")

    def check_characters(self, count: int) -> None:
        """Refuses text that would take long even to tokenize."""
        if count > (most := _MOST_CHARACTERS_TO_A_TOKEN * self.max_tokens):
            raise Refusal(413, f"the request has {count:,} characters of text, and this server takes {most:,}")

    def check_tokens(self, count: int) -> None:
        if count > self.max_tokens:
            raise Refusal(
                413, f"the request brings or asks for {count:,} tokens, and this server takes {self.max_tokens:,}"
            )

    def check_queue(self, length: int) -> None:
        if length > self.max_requests:
            raise Refusal(429, f"the server is full, with its limit of {self.max_requests:,} requests; try again soon")
