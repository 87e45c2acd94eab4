"""What one server takes on."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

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

    def for_embeddings(self) -> Limits:
        """Their tokens cost far less than generated ones, and clients send a thousand texts at a time."""
        return replace(self, max_tokens=4 * self.max_tokens)

    def check_text_body(self, size: int) -> None:
        """Refuses a body that would hold up all other requests while it is parsed, only to have too many tokens."""
        if size > (most := 2 * _MOST_CHARACTERS_TO_A_TOKEN * self.max_tokens + 65536):
            raise Refusal(413, f"the body has {size:,} bytes, and with its max_tokens this server takes {most:,}")

    def check_choices(self, count: int) -> None:
        if count > (most := max(self.max_requests // 4, 1)):
            raise Refusal(413, f"the request has {count:,} choices, and this server takes {most:,}")

    def check_characters(self, count: int) -> None:
        """Refuses text that would take long even to tokenize."""
        if count > (most := _MOST_CHARACTERS_TO_A_TOKEN * self.max_tokens):
            raise Refusal(413, f"the request has {count:,} characters of text, and this server takes {most:,}")

    def check_tokens(self, count: int) -> None:
        if count > self.max_tokens:
            raise Refusal(
                413,
                f"the request brings or asks for {count:,} tokens, and this server takes {self.max_tokens:,}; "
                "send less, or start it with a higher --max-tokens",
            )

    def check_queue(self, length: int) -> None:
        if length > self.max_requests:
            raise Refusal(429, f"the server is full, with its limit of {self.max_requests:,} requests; try again soon")
