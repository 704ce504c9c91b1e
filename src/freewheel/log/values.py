"""The values that events are made of."""

import hashlib
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

FORMAT = 1
"""The version of everything that a session stores: events, histories, manifests and exports."""

INLINE_BYTES = 16 * 1024
"""A tool result, slot or prompt that is larger than this goes to the store."""

SHOWN_CHARACTERS = 50_000
"""How much of one tool result the model reads."""

MAX_SLOTS = 64
"""All the inline slots travel in one Temporal payload, which holds 2 MiB."""

MAX_NESTING = 64
"""Well under the depth at which JSON parsers give up, so that whatever is logged can be read again."""

Effect = Literal["read", "state", "idempotent", "at_most_once"]
Refusal = Literal["invalid", "forbidden", "ended", "full", "conflict", "already", "not_found"]
Block = dict[str, Any]
"""A content block, in the shape of Anthropic's Messages API. Other providers translate to and from it."""

Message = dict[str, Any]
"""`{"role": "user" | "assistant", "content": [Block, ...]}`."""


class Record(BaseModel):
    # Schemas are built on first use, which keeps short commands quick.
    model_config = ConfigDict(defer_build=True)


class Caller(Record):
    """Who is acting. Trusted code sets it; message text never does."""

    model_config = ConfigDict(extra="forbid")

    id: Annotated[str, Field(min_length=1, max_length=256)]
    role: Annotated[str, Field(min_length=1, max_length=64)] = "customer"
    """`"staff"` and `"system"` may act in any session. Every other role reaches only its own."""
    attributes: dict[str, Any] = {}

    @property
    def is_staff(self) -> bool:
        return self.role in ("staff", "system")


def same_person(one: Caller | None, other: Caller | None) -> bool:
    """Staff's ids may come from another source than customers', who could then pick the same one."""
    return one is not None and other is not None and (one.id, one.is_staff) == (other.id, other.is_staff)


class Usage(Record):
    """Tokens. The three kinds of input don't overlap."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input=self.input + other.input,
            output=self.output + other.output,
            cache_read=self.cache_read + other.cache_read,
            cache_write=self.cache_write + other.cache_write,
        )

    @property
    def spent(self) -> int:
        """What counts against a budget: everything but cache reads."""
        return self.input + self.output + self.cache_write

    @property
    def total(self) -> int:
        return self.spent + self.cache_read


class Blob(Record):
    """Bytes in the store, under the session's own prefix."""

    key: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    size: int


class Stored(Record):
    """A JSON value: here if it is small, in the store if `blob` is set."""

    value: Any = None
    blob: Blob | None = None


class SlotValue(Stored):
    version: int = 1


MediaType = Literal["image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf"]


class Attachment(Record):
    name: Annotated[str, Field(max_length=256)]
    media_type: MediaType
    blob: Blob


class Limits(Record):
    """An agent's bounds. Each is an argument of `Agent`."""

    max_steps: int = 200
    """Model calls in one turn."""
    max_turn_tokens: int = 10_000_000
    max_daily_tokens: int = 50_000_000
    """For one session, by UTC day."""
    compact_at: int = 100_000
    """The size of the context, in tokens, at which its older part is summarised."""
    model_attempts: int = 12
    """Requests for one step. Twelve wait out about six minutes."""
    idle_timeout: float | None = None
    """Seconds of quiet after which the session ends."""


class Profile(Record):
    """All that the workflow knows of an agent."""

    name: str = "agent"
    limits: Limits = Field(default_factory=Limits)
    timezone: str = "UTC"
    hooks: dict[str, list[str]] = {}
    """Each hook's name, and the occasions that it runs on."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(to_json(self)).hexdigest()[:12]


class Plan(Record):
    """All that the workflow knows of a tool."""

    effect: Effect = "at_most_once"
    inline: bool = False
    timeout: float = 120
    retries: int = 3
    """Further attempts after a crash, a time-out or a retryable `ToolError`."""
    kind: str | None = None
    """Which timeline node shows the call."""
    public: bool = False
    """Whether customers may see the call's input and output."""

    @property
    def changes_world(self) -> bool:
        return self.effect in ("idempotent", "at_most_once")


class ToolSpec(Record):
    name: str
    description: str
    input_schema: dict[str, Any]


class Prompt(Record):
    """Everything in a model request but the messages."""

    model: str
    """`"claude-sonnet-5-6"`, or with a provider in front: `"openai:gpt-5"`."""
    system: str = ""
    tools: list[ToolSpec] = []
    server_tools: list[Literal["web_search", "web_fetch"]] = []
    max_tokens: int = 16_000
    options: dict[str, Any] = {}
    """Further parameters, passed to the provider's API as they are."""


Fault = Literal["transient", "too_long", "invalid", "fatal"]
"""Why a model call failed: try again, shorten the context, the request was malformed, or a person must act."""

Shed = Literal["thinking", "new_media", "media"]
"""What to leave out of a request that the API found malformed, from the least loss to the most."""


class Request(Record):
    """An approval or a question that waits for a person."""

    id: str
    kind: Literal["approval", "question"]
    call_id: str
    tool: str
    summary: str
    """What the person reads: the thing to approve, or the question."""
    choices: list[str] = []
    """If there are any, the answer must be one of them."""
    who: Literal["requester", "staff"] = "requester"
    requester: str | None = None
    """The id of the caller whose turn made the call."""
    requester_is_staff: bool = False
    deadline: datetime


class Timer(Record):
    id: str
    due: datetime
    note: str


class Parent(Record):
    """What makes a session a subagent's."""

    session_id: str
    call_id: str
    agent: str
    """The subagent's place under the root agent: `"researcher"`, `"researcher/reader"`."""
    tokens: int
    """Its share of the parent's budget."""
    fork: bool = False


class Delta(Record):
    """A piece of a reply in the making. Deltas are a courtesy: they are never stored, and may be lost."""

    type: Literal["delta"] = "delta"
    step: int
    """The `seq` of the `step.started` event."""
    index: int
    """The block's place in the reply."""
    kind: Literal["text", "tool_input"]
    tool: str | None = None
    offset: int
    """How many characters of the block come before `text`."""
    text: str


def too_deep(value: Any, room: int = MAX_NESTING) -> bool:
    """Whether a JSON value nests deeper than the log allows."""
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    if children is None:
        return False
    return room == 0 or any(too_deep(child, room - 1) for child in children if isinstance(child, dict | list))


def shown_bytes(output: Stored | None) -> int:
    """About how much of a result the model reads."""
    if output is None:
        return 0
    return min(output.blob.size if output.blob else len(to_json(output.value)), SHOWN_CHARACTERS)


def estimate_tokens(size: int) -> int:
    """On the high side, since JSON and other scripts take more tokens than English prose."""
    return size // 3 + 1
