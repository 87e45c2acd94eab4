"""The bodies of OpenAI's requests. Some fields, such as `top_k`, are the additions that other servers have too."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal, TypeVar

import pydantic
from pydantic import Field

from lowbeam.serve._errors import Refusal

Item = TypeVar("Item")
Some = Annotated[list[Item], Field(min_length=1, fail_fast=True)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Stop = Annotated[str, Field(min_length=1, max_length=256)]

# These are for a provider's records or billing, or matter only beside a parameter that is refused.
_WITHOUT_EFFECT = {"user", "metadata", "store", "service_tier", "safety_identifier", "parallel_tool_calls"}
_WITHOUT_EFFECT |= {"prompt_cache_key", "prompt_cache_retention", "include_obfuscation"}


class _Schema(pydantic.BaseModel, strict=True, extra="allow", allow_inf_nan=False):
    NEUTRAL: ClassVar[dict[str, list[Any]]] = {}
    """Parameters that are not supported, and the values at which they ask for nothing."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value is not None} if type(given) is dict else given

    def model_post_init(self, _: Any) -> None:
        for name, value in (self.model_extra or {}).items():
            if name not in _WITHOUT_EFFECT and value not in self.NEUTRAL.get(name, ()):
                message = f"this server does not support {name!r:.80}; leave it out"
                raise Refusal(400, message, name[:80], "unsupported_parameter")


class _StreamOptions(_Schema):
    include_usage: bool = False


class Generating(_Schema):
    NEUTRAL: ClassVar = {"frequency_penalty": [0], "presence_penalty": [0], "logit_bias": [{}]}

    model: str
    max_tokens: Count | None = None
    min_tokens: Annotated[int, Field(ge=0)] | None = None
    n: Annotated[int, Field(ge=1, le=128)] = 1
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] = Field(default_factory=list)
    stream: bool = False
    stream_options: _StreamOptions = Field(default_factory=_StreamOptions)


class _Part(_Schema):
    type: Literal["text"]
    text: str


class _Message(_Schema):
    NEUTRAL: ClassVar = {"tool_calls": [[]], "annotations": [[]]}

    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[Some[_Part], Field(max_length=256)]
    name: str | None = None

    def as_dict(self) -> dict[str, str]:
        content = self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)
        named = {} if self.name is None else {"name": self.name}
        return {"role": self.role.replace("developer", "system"), "content": content, **named}


class Chat(Generating):
    NEUTRAL: ClassVar = Generating.NEUTRAL | {
        "tools": [[]],
        "tool_choice": ["none", "auto"],
        "response_format": [{"type": "text"}],
        "modalities": [["text"]],
    }

    messages: Annotated[Some[_Message], Field(max_length=4096)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    chat_template_kwargs: dict[str, bool] = Field(default_factory=dict)


class Completion(Generating):
    NEUTRAL: ClassVar = Generating.NEUTRAL | {"echo": [False], "suffix": [""], "best_of": [1]}

    prompt: str | Some[str] | Some[int] | Some[Some[int]]
    max_tokens: Count | None = 16
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None


class Embedding(_Schema):
    model: str
    input: str | Annotated[Some[Any], Field(max_length=2048)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None
    prompt_name: str | None = None
    truncate: bool = True
