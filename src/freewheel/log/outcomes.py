"""What one attempt at a tool call can come to. A built-in asks something of the session by returning a directive."""

from datetime import datetime
from functools import cache
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from freewheel.log.values import Record, SlotValue, Stored

SUMMARY_CHARACTERS = 4000
"""How much a person is given to read in a request. Each open one crosses every roll-over."""


class Returned(Record):
    type: Literal["returned"] = "returned"
    output: Stored
    writes: dict[str, SlotValue] = {}


class Raised(Record):
    type: Literal["raised"] = "raised"
    error: str
    """For the model. Never a traceback."""
    retryable: bool = False


class Gated(Record):
    """The call needs an approval, and didn't run."""

    type: Literal["gated"] = "gated"
    summary: str
    who: Literal["requester", "staff"] = "requester"
    seconds: float = 7 * 24 * 3600


class Held(Record):
    """The call needs no approval, but follows one that does, and didn't run."""

    type: Literal["held"] = "held"


class Lost(Record):
    """The attempt timed out, was stopped or its worker died. It may have had its effect."""

    type: Literal["lost"] = "lost"
    reason: str
    began: bool = True
    """False only if it is certain that the tool's body never ran."""


class Overran(Record):
    """An inline tool needs longer than a local activity may take."""

    type: Literal["overran"] = "overran"


class Ask(Record):
    type: Literal["ask"] = "ask"
    question: str
    choices: list[str] = []


class HandOff(Record):
    type: Literal["hand_off"] = "hand_off"
    reason: str


class FollowUp(Record):
    type: Literal["follow_up"] = "follow_up"
    action: Literal["set", "list", "cancel"]
    due: datetime | None = None
    note: str = ""
    id: str | None = None


class Delegate(Record):
    type: Literal["delegate"] = "delegate"
    agent: str
    """The subagent's own name."""
    task: str


Directive = Ask | HandOff | FollowUp | Delegate
Outcome = Annotated[
    Returned | Raised | Gated | Held | Lost | Overran | Directive, Field(discriminator="type")
]


@cache
def _adapter() -> TypeAdapter[Outcome]:
    return TypeAdapter(Outcome)


def load_outcome(data: bytes) -> Outcome:
    return _adapter().validate_json(data)
