"""Everything that can happen in a session. A session is a list of these, numbered from 1."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from freewheel.log.values import (
    FORMAT,
    Attachment,
    Block,
    Caller,
    Fault,
    Parent,
    Plan,
    Profile,
    Record,
    Refusal,
    Request,
    Shed,
    SlotValue,
    Stored,
    Timer,
    Usage,
)

TurnStatus = Literal["completed", "waiting", "failed", "cancelled"]
Decision = Literal["approved", "denied", "answered", "expired", "withdrawn"]


def text_of(blocks: list[Block]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


class BaseEvent(Record):
    seq: int = 0
    at: datetime = datetime.min.replace(tzinfo=UTC)
    turn: int | None = None
    """The turn that was running."""
    input_id: str | None = None
    """The id of the input that this event is the direct result of."""
    by: Caller | None = None
    """Who did it."""


# The session


class SessionStarted(BaseEvent):
    type: Literal["session.started"] = "session.started"
    format: int = FORMAT
    owner: Caller | None = None
    parent: Parent | None = None


class SessionForked(BaseEvent):
    """All before this event was copied from `origin`. From here on, tools that change the world need approval."""

    type: Literal["session.forked"] = "session.forked"
    origin: str
    origin_seq: int
    model: str | None = None
    instructions: Stored | None = None


class SessionEnded(BaseEvent):
    type: Literal["session.ended"] = "session.ended"
    reason: str = ""


class SessionReopened(BaseEvent):
    type: Literal["session.reopened"] = "session.reopened"


class AgentChanged(BaseEvent):
    type: Literal["agent.changed"] = "agent.changed"
    profile: Profile


class PromptChanged(BaseEvent):
    """The step under way, and those after it, were sent this `Prompt`."""

    type: Literal["prompt.changed"] = "prompt.changed"
    digest: str
    prompt: Stored


# Inputs


class MessageReceived(BaseEvent):
    type: Literal["message.received"] = "message.received"
    text: str
    attachments: list[Attachment] = []
    queue: bool = False
    """It waits for a turn of its own."""
    held: bool = False
    """A person holds the session, so the model won't answer."""


class Notified(BaseEvent):
    type: Literal["event.received"] = "event.received"
    name: str
    data: Any = None
    wake: bool = True
    held: bool = False


class InputRejected(BaseEvent):
    type: Literal["input.rejected"] = "input.rejected"
    action: str
    code: Refusal
    reason: str
    edit: int | None = None
    """The `state.requested` event, if it is its value that was refused."""


class RetryRequested(BaseEvent):
    type: Literal["retry.requested"] = "retry.requested"


# Turns and steps


class TurnStarted(BaseEvent):
    """`by` is the caller that the turn's tools see."""

    type: Literal["turn.started"] = "turn.started"
    takes: list[int] = []
    """The events that enter the transcript now."""
    today: str | None = None
    """The date, when the model doesn't know it yet."""


class TurnEnded(BaseEvent):
    type: Literal["turn.ended"] = "turn.ended"
    status: TurnStatus
    text: str = ""
    """The last thing that the model said."""
    error: str | None = None
    """Why it failed, and the fix. For staff."""
    requests: list[Request] = []
    """All that are open."""
    usage: Usage = Field(default_factory=Usage)
    """Summaries and subagents included."""


class StepStarted(BaseEvent):
    """One request to the model. A step is known by this event's `seq`."""

    type: Literal["step.started"] = "step.started"
    takes: list[int] = []
    """The events that join the turn now."""
    today: str | None = None
    """The date, when the model doesn't know it yet."""


class StepCompleted(BaseEvent):
    type: Literal["step.completed"] = "step.completed"
    step: int
    blocks: list[Block]
    stop: str
    usage: Usage
    model: str
    request: str
    """A digest of the request."""

    @property
    def text(self) -> str:
        return text_of(self.blocks)


class StepFailed(BaseEvent):
    """Viewers drop whatever they have shown of this step. `step` is None if it was a summary that failed."""

    type: Literal["step.failed"] = "step.failed"
    step: int | None = None
    fault: Fault | Literal["lost"]
    """`"lost"`: the worker stopped or died."""
    error: str
    retry_at: datetime | None = None
    sheds: Shed | None = None


class StepInterrupted(BaseEvent):
    """What the model had said when its turn was cancelled. It follows that turn's end."""

    type: Literal["step.interrupted"] = "step.interrupted"
    step: int
    text: str


class ContextCompacted(BaseEvent):
    type: Literal["context.compacted"] = "context.compacted"
    summary: str
    task: str = ""
    """The last message, word for word, if it is among what was summarised."""
    keep: int
    """The transcript keeps what entered it from this `seq` on."""
    since: int
    """Folding the events from this `seq` on gives the whole transcript."""
    tokens: int
    """An estimate of the context that is left."""
    usage: Usage


# Calls


class CallRequested(BaseEvent):
    type: Literal["call.requested"] = "call.requested"
    call_id: str
    tool_use_id: str
    name: str
    input: Any = None
    plan: Plan


class CallStarted(BaseEvent):
    type: Literal["call.started"] = "call.started"
    call_id: str
    attempt: int


class CallRetrying(BaseEvent):
    type: Literal["call.retrying"] = "call.retrying"
    call_id: str
    error: str
    began: bool = True
    """Whether the attempt reached the tool's own code. Only those count against its `retries`."""
    retry_at: datetime


class CallMerged(BaseEvent):
    """The model repeated a call that is waiting for a person. The first one stands for both."""

    type: Literal["call.merged"] = "call.merged"
    call_id: str
    into: str
    request_id: str


class CallDelegated(BaseEvent):
    type: Literal["call.delegated"] = "call.delegated"
    call_id: str
    child: str
    """The id of the subagent's session."""


class ChildReported(BaseEvent):
    type: Literal["child.reported"] = "child.reported"
    call_id: str
    usage: Usage


class CallFinished(BaseEvent):
    """A call can finish twice: first with its outcome unknown, then with what became of it."""

    type: Literal["call.finished"] = "call.finished"
    call_id: str
    name: str
    status: Literal["output-available", "output-error", "output-denied"]
    output: Stored | None = None
    error: str | None = None
    unknown: bool = False
    """It may or may not have changed the world."""
    late: bool = False
    """The model has had a result for this call already, so it gets this one as a session event."""
    wake: bool = False
    """A late result that the model should speak about now."""


class StateRequested(BaseEvent):
    """Staff set a slot. It changes once the agent's own type has accepted the value."""

    type: Literal["state.requested"] = "state.requested"
    slot: str
    value: Stored


class StateChanged(BaseEvent):
    type: Literal["state.changed"] = "state.changed"
    slot: str
    value: SlotValue
    call_id: str | None = None


# People


class RequestOpened(BaseEvent):
    type: Literal["request.opened"] = "request.opened"
    request: Request
    child_request: str | None = None
    """The subagent's request that this one stands for."""
    late: bool = False
    """The call has waited before, so the model hears of this request as a session event."""


class RequestClosed(BaseEvent):
    type: Literal["request.closed"] = "request.closed"
    request_id: str
    call_id: str
    tool: str
    input: Any = None
    decision: Decision
    text: str = ""
    """The answer, or the note."""


class TakeoverStarted(BaseEvent):
    """A person holds the session. With no `by`, the agent handed it off and nobody has it yet."""

    type: Literal["takeover.started"] = "takeover.started"
    reason: str = ""


class TakeoverEnded(BaseEvent):
    type: Literal["takeover.ended"] = "takeover.ended"


class StaffReplied(BaseEvent):
    type: Literal["staff.replied"] = "staff.replied"
    text: str


class NoteAdded(BaseEvent):
    """For staff alone: neither the customer nor the model sees it."""

    type: Literal["note.added"] = "note.added"
    text: str


# Timers and hooks


class TimerSet(BaseEvent):
    type: Literal["timer.set"] = "timer.set"
    timer: Timer


class TimerCancelled(BaseEvent):
    type: Literal["timer.cancelled"] = "timer.cancelled"
    timer_id: str


class TimerFired(BaseEvent):
    type: Literal["timer.fired"] = "timer.fired"
    timer: Timer


class HookRan(BaseEvent):
    type: Literal["hook.ran"] = "hook.ran"
    hook: str
    event: int | None = None
    """The one that it ran on. None if its worker stopped, or couldn't read the log."""
    error: str | None = None
    retry_at: datetime | None = None


Event = Annotated[
    SessionStarted
    | SessionForked
    | SessionEnded
    | SessionReopened
    | AgentChanged
    | PromptChanged
    | MessageReceived
    | Notified
    | InputRejected
    | RetryRequested
    | TurnStarted
    | TurnEnded
    | StepStarted
    | StepCompleted
    | StepFailed
    | StepInterrupted
    | ContextCompacted
    | CallRequested
    | CallStarted
    | CallRetrying
    | CallMerged
    | CallDelegated
    | ChildReported
    | CallFinished
    | StateRequested
    | StateChanged
    | RequestOpened
    | RequestClosed
    | TakeoverStarted
    | TakeoverEnded
    | StaffReplied
    | NoteAdded
    | TimerSet
    | TimerCancelled
    | TimerFired
    | HookRan,
    Field(discriminator="type"),
]

OCCASIONS = ("reply", "request", "handoff", "failure", "unknown", "end")
"""What a hook can run on."""


def occasion(event: Event) -> str | None:
    match event:
        case TurnEnded(status="failed"):
            return "failure"
        case TurnEnded(status="completed" | "waiting") | StaffReplied() if event.text:
            return "reply"
        case RequestOpened():
            return "request"
        case TakeoverStarted(by=None):
            return "handoff"
        case CallFinished(unknown=True):
            return "unknown"
        case SessionEnded():
            return "end"
    return None


def is_among(event: Event, occasions: list[str]) -> bool:
    return event.type in occasions or occasion(event) in occasions


@cache
def _adapter() -> TypeAdapter[list[Event]]:
    return TypeAdapter(list[Event])


def dump_events(events: Iterable[Event]) -> bytes:
    """A JSON array."""
    return _adapter().dump_json(list(events), exclude_none=True)


def load_events(data: bytes) -> list[Event]:
    return _adapter().validate_json(data)
