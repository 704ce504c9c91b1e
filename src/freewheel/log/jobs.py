"""What the workflow asks of activities, and what they answer. Histories hold these, so they are a stored format."""

from datetime import datetime
from typing import Any, ClassVar, Literal

from freewheel.log.events import Event
from freewheel.log.inputs import Message, SmallCaller
from freewheel.log.standing import Standing
from freewheel.log.values import (
    Block,
    Caller,
    Effect,
    Fault,
    Parent,
    Plan,
    Profile,
    Record,
    Refusal,
    Shed,
    SlotValue,
    Stored,
    Usage,
)


class Carry(Record):
    """All that one run hands to the next."""

    standing: Standing
    tail: list[Event] = []
    """The events that the store doesn't have yet."""
    last_at: datetime
    run: int = 1
    """The place of the new run among the session's runs."""
    traces: dict[int, str] | None = None
    """`Ledger.traces`, for the running turn and the inputs that wait."""


class Start(Record, extra="forbid"):
    """The workflow's input. Only `owner` is public."""

    owner: SmallCaller | None = None
    parent: Parent | None = None
    message: Message | None = None
    carry: Carry | None = None


class Job(Record):
    activity: ClassVar[str]
    traceparent: str | None = None
    """The turn's span, if traces are on."""


class Open(Job):
    activity = "freewheel.open"
    incarnation: str | None = None
    """Set in a workflow's first run, which has to find out whether the store knows its id."""
    owner: Caller | None = None
    parent: Parent | None = None


class Opened(Record):
    profile: Profile
    owner: Caller | None = None
    resumed: Carry | None = None
    owner_key: str | None = None
    indexed: bool = False
    """Whether the namespace has our search attributes. Setting a missing one would fail every workflow task."""
    roll_at: int
    """The length of history at which the run should roll over."""


class Reading(Job):
    """A job that reads the log up to a position, rather than carrying it through history again."""

    seq: int
    at: datetime
    """The time of event `seq`. It tells apart two attempts at one workflow task, which share their numbers."""


class ModelJob(Reading):
    since: int = 1
    turn: int
    agent: str = ""
    model: str | None = None
    instructions: Stored | None = None
    """A fork may have a model and instructions of its own."""
    overspent: int = 0
    """The day's tokens, once they pass the limit that the workflow knows. A deploy may have raised it since."""


class Step(ModelJob):
    activity = "freewheel.model"
    prompt: str = ""
    profile: str = ""
    """Digests of what the workflow knows. The result brings either again only if it has changed."""


class Compact(ModelJob):
    activity = "freewheel.compact"
    keep_tokens: int


class Failure(Record):
    fault: Fault | Literal["lost"]
    error: str
    retry_after: float | None = None
    sheds: Shed | None = None


class Reply(Record):
    blocks: list[Block]
    stop: str
    usage: Usage
    model: str
    request: str
    plans: list[Plan | None] = []
    """One for each `tool_use` block. None if its input wasn't whole."""


class Summary(Record):
    text: str
    task: str = ""
    keep: int
    since: int
    tokens: int
    usage: Usage


class ModelResult(Record):
    reply: Reply | None = None
    summary: Summary | None = None
    failure: Failure | None = None
    partial: str = ""
    """What had been said, if the step was cancelled."""
    prompt: tuple[str, Stored] | None = None
    profile: Profile | None = None


class Invoke(Record):
    name: str
    input: Any = None
    state: dict[str, SlotValue] = {}
    agent: str = ""
    turn: int
    owner: Caller | None = None
    caller: Caller | None = None
    approved: str | None = None
    fork: bool = False
    hold: bool = False


class Attempt(Job):
    call_id: str
    key: str
    """The call's idempotency key."""
    attempt: int = 1

    @property
    def name(self) -> str:
        return f"{self.key}-{self.attempt}"


class RunTool(Attempt):
    activity = "freewheel.tool"
    effect: Effect
    invoke: Invoke | None = None
    """Left out of history when it is large. The activity then asks the workflow for it."""


class Verdict(Attempt):
    """Find out whether a lost attempt at an `at_most_once` call began, and see to it that it doesn't begin now."""

    activity = "freewheel.verdict"


class CheckSlot(Job):
    activity = "freewheel.slot"
    agent: str = ""
    slot: str
    value: Stored


class CheckedSlot(Record):
    value: SlotValue | None = None
    refusal: tuple[Refusal, str] | None = None


class RunHook(Reading):
    """Run a hook on the earliest event of its `Backlog`."""

    activity = "freewheel.hook"
    hook: str
    occasions: list[str] = []
    first: int
    last: int
    attempt: int
    owner: Caller | None = None


class HookResult(Record):
    event: int | None = None
    error: str | None = None


class Archive(Reading):
    activity = "freewheel.archive"
    after: int
    history: tuple[int, str] | None = None
    """A run's place and id."""
    ended: bool = False
