"""What can be sent into a session. Each class is the body of the Temporal signal of the same `action`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import MISSING, AfterValidator, ConfigDict, Field, ValidationError
from pydantic_core import PydanticCustomError, to_json

from freewheel.log.events import Decision, TurnStatus
from freewheel.log.outcomes import Outcome
from freewheel.log.values import MAX_NESTING, Attachment, Blob, Caller, Record, Request, Usage, too_deep

MAX_TEXT_BYTES = 256 * 1024
MAX_CALLER_BYTES = 4 * 1024
MAX_ATTACHMENTS = 20
GENERATED = "~"
"""Starts an id that the client made up. Nobody sends those again later, so they are forgotten sooner."""


def _within(limit: int) -> AfterValidator:
    def check(value: Any) -> Any:
        if too_deep(value.attributes if isinstance(value, Caller) else value):
            raise PydanticCustomError("too_deep", "nests more than {limit} deep", {"limit": MAX_NESTING})
        size = len(value.encode() if isinstance(value, str) else to_json(value))
        if size > limit:
            sizes = {"size": f"{size:,}", "limit": f"{limit:,}"}
            raise PydanticCustomError("too_large", "is {size} bytes, and the limit is {limit}", sizes)
        return value

    return AfterValidator(check)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise PydanticCustomError("blank", "is blank")
    return text


Name = Annotated[str, Field(min_length=1, max_length=256, coerce_numbers_to_str=True)]
Text = Annotated[str, _within(MAX_TEXT_BYTES)]
Words = Annotated[Text, AfterValidator(_not_blank)]
Data = Annotated[Any, _within(MAX_TEXT_BYTES)]
Reason = Annotated[str, Field(max_length=2000)]
SmallCaller = Annotated[Caller, _within(MAX_CALLER_BYTES)]


class Input(Record):
    model_config = ConfigDict(extra="forbid")

    action: ClassVar[str]
    staff_only: ClassVar[bool] = False

    id: Name | None = None
    """An input whose id the session has already accepted is ignored."""
    caller: SmallCaller | None = None
    """The owner, if there is none."""
    owner: SmallCaller | None = None
    """Whose session the sender takes it to be. Somebody else may have begun one under that id first."""
    traceparent: Annotated[str, Field(max_length=128)] | None = None
    """The sender's span, as W3C Trace Context names it. It stays out of the log."""


class Message(Input):
    action = "message"
    text: Text
    attachments: Annotated[list[Attachment], Field(max_length=MAX_ATTACHMENTS)] = []
    queue: bool = False

    def model_post_init(self, context: Any) -> None:
        if not self.text.strip() and not self.attachments:
            raise PydanticCustomError("blank", "text: is blank")


class Notify(Input):
    action = "notify"
    name: Name
    data: Data = None
    wake: bool = True


class Approve(Input):
    action = "approve"
    request_id: Name


class Deny(Input):
    action = "deny"
    request_id: Name
    note: Reason = ""


class Answer(Input):
    action = "answer"
    request_id: Name
    text: Words


class CancelTurn(Input):
    action = "cancel_turn"


class Retry(Input):
    action = "retry"


class End(Input):
    action = "end"
    reason: Reason = ""


class Reopen(Input):
    action = "reopen"


class TakeOver(Input):
    action, staff_only = "take_over", True
    reason: Reason = ""


class HandBack(Input):
    action, staff_only = "hand_back", True


class Reply(Input):
    action, staff_only = "reply", True
    text: Words


class Note(Input):
    action, staff_only = "note", True
    text: Words


class Resolve(Input):
    """What really became of a call whose outcome is unknown: its output, or an `error` if it had no effect."""

    action, staff_only = "resolve", True
    call_id: Name
    output: Data = MISSING
    error: Reason | None = None

    def model_post_init(self, context: Any) -> None:
        if (self.output is MISSING) == (self.error is None):
            raise PydanticCustomError(
                "which", "give either output, if the call took effect, or error, if it didn't"
            )


class SetState(Input):
    action, staff_only = "set_state", True
    slot: Name
    value: Data = None
    blob: Blob | None = None
    """In place of a `value` that is too large for a signal."""


# The rest pass between a session, its subagents and its workers.


class ChildReport(Input):
    action = "_child_report"
    call_id: str
    status: TurnStatus
    text: str = ""
    error: str | None = None
    usage: Usage
    request: Request | None = None


class ParentDecision(Input):
    action = "_parent_decision"
    request_id: str
    decision: Decision
    text: str = ""


class LateOutcome(Input):
    action = "_late_outcome"
    call_id: str
    attempt: int
    outcome: Outcome


ACTIONS: dict[str, type[Input]] = {kind.action: kind for kind in Input.__subclasses__()}

Need = Literal["request", "handoff", "failed", "unknown"]
"""Why a session waits for a person."""

MAX_PROBLEMS = 10


def explain(error: ValidationError) -> str:
    """Which fields are wrong, and how. The values are left out, since they may be a customer's words."""
    found = []
    for problem in error.errors(include_url=False, include_input=False)[:MAX_PROBLEMS]:
        place = ".".join(map(str, problem["loc"]))[:100]
        reason = "no such field" if problem["type"] == "extra_forbidden" else problem["msg"]
        found.append(f"{place}: {reason}" if place else reason)
    if error.error_count() > MAX_PROBLEMS:
        found.append(f"and {error.error_count() - MAX_PROBLEMS} more")
    return "; ".join(found)
