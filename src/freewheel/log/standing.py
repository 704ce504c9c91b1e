"""Where a session stands: the fold of its log that the rules decide from.

It is the one value that crosses a roll-over, so it holds what is still open and none of the conversation.
"""

import base64
import hashlib
from datetime import date, datetime

from pydantic import Field, field_validator
from pydantic_core import to_json

from freewheel.errors import StoreError
from freewheel.log import events as e
from freewheel.log.inputs import GENERATED, Need
from freewheel.log.open import Backlog, OpenCall, OpenTurn, Pending
from freewheel.log.values import (
    FORMAT,
    Caller,
    Parent,
    Profile,
    Record,
    Request,
    SlotValue,
    Timer,
    estimate_tokens,
    shown_bytes,
)

REMEMBERED_IDS = 10_000
REMEMBERED_GENERATED_IDS = 1_000
CUSTOMER, STAFF = 1, 2
MAX_UNKNOWN = 100
ATTACHMENT_BYTES = 8_000
"""What an attachment is taken to weigh in the context, until the model has counted it."""


class Standing(Record):
    format: int = FORMAT
    seq: int = 0
    owner: Caller | None = None
    parent: Parent | None = None
    fork: e.SessionForked | None = None
    ended: bool = False
    takeover: e.TakeoverStarted | None = None
    active_at: datetime | None = None

    profile: Profile = Field(default_factory=Profile)
    prompt: str = ""
    """The digest of the last step's prompt."""
    since: int = 1
    """The transcript is the fold of the events from here on."""
    context: int = 0
    """Its size in tokens: the model's own count, plus an estimate of what has come since."""
    compacted: bool = False
    """No step has completed since the last summary."""
    floor: int = 0
    """The context right after that summary. Another can't make it smaller, so it waits for real growth."""
    today: str = ""
    """The date as the model knows it."""
    day: date | None = None
    day_tokens: int = 0
    tokens: int = 0

    slots: dict[str, SlotValue] = {}
    written: dict[str, int] = {}
    """Each slot's last change."""
    edits: list[e.StateRequested] = []

    inbox: dict[int, Pending] = {}
    inbox_bytes: int = 0
    inbox_caller_bytes: int = 0
    seen: dict[str, int] = {}
    seen_generated: dict[str, int] = {}
    """The digests of input ids, oldest first, each with the sides that have sent it."""

    turns: int = 0
    turn: OpenTurn | None = None
    last_status: e.TurnStatus | None = None
    retry_as: Caller | None = None
    """The last turn's caller. Whoever asks for a retry lends it none of their own rights."""
    calls: dict[str, OpenCall] = {}
    requests: dict[str, Request] = {}
    timers: dict[str, Timer] = {}
    backlogs: dict[str, Backlog] = {}
    """For each hook that has one."""

    @field_validator("format")
    @classmethod
    def _is_known(cls, found: int) -> int:
        # After a rollback, carrying on would drop whatever the newer release had added.
        if found > FORMAT:
            raise StoreError(
                f"The session has format {found}, and this Freewheel reads up to {FORMAT}. Upgrade Freewheel."
            )
        return found

    @property
    def agent(self) -> str:
        return self.parent.agent if self.parent else ""

    @property
    def is_fork(self) -> bool:
        return self.fork is not None or (self.parent is not None and self.parent.fork)

    @property
    def needs(self) -> list[Need]:
        """What a person should look at. A subagent's needs are its parent's, save for an unknown outcome."""
        own = not self.parent
        wanted: dict[Need, bool] = {
            "request": own and bool(self.requests),
            "handoff": own and self.takeover is not None and not self.ended,
            "failed": own and self.last_status == "failed" and not self.ended,
            "unknown": any(call.status == "unknown" for call in self.calls.values()),
        }
        return [need for need, is_wanted in wanted.items() if is_wanted]

    def spent_on(self, day: date) -> int:
        return self.day_tokens if self.day == day else 0

    def has_seen(self, input_id: str, sides: int = CUSTOMER | STAFF) -> bool:
        if input_id.startswith(GENERATED):
            return _digest(input_id) in self.seen_generated
        return bool(self.seen.get(_digest(input_id), 0) & sides)

    def apply(self, event: e.Event) -> None:
        self.seq = event.seq
        if event.input_id and event.type != "input.rejected":
            self._remember(event.input_id, side_of(event.by, event.type == "event.received"))
            self.active_at = event.at
        _FOLDS[event.type.partition(".")[0]](self, event)
        if self.profile.hooks and not self.is_fork and not self.parent:
            self._owe_hooks(event)

    def _apply_to_session(self, event: e.Event) -> None:
        match event:
            case e.SessionStarted():
                self.owner, self.parent, self.active_at = event.owner, event.parent, event.at
            case e.SessionForked():
                self.fork, self.ended, self.active_at = event, False, event.at
                self.backlogs, self.calls, self.edits, self.day_tokens = {}, {}, [], 0
            case e.SessionEnded():
                self.ended = True
            case e.SessionReopened():
                self.ended, self.active_at = False, event.at
            case e.AgentChanged():
                self.profile = event.profile
            case e.PromptChanged():
                self.prompt = event.digest
            case e.TakeoverStarted():
                self.takeover = event
            case e.TakeoverEnded():
                self.takeover = None
            case e.TimerSet():
                self.timers[event.timer.id] = event.timer
            case e.TimerCancelled():
                del self.timers[event.timer_id]
            case e.TimerFired():
                del self.timers[event.timer.id]
                self._post(event, Pending(size=len(event.timer.note)))
            case e.StateRequested():
                self.edits.append(event)
            case e.StateChanged():
                self.slots[event.slot], self.written[event.slot] = event.value, event.seq
                if event.call_id is None:
                    del self.edits[0]
            case e.InputRejected(edit=int()):
                del self.edits[0]
            case e.HookRan():
                self._settle_hook(event)

    def _apply_to_inbox(self, event: e.Event) -> None:
        match event:
            case e.MessageReceived():
                size = len(event.text) + ATTACHMENT_BYTES * len(event.attachments)
                self._post(event, Pending(size=size, message=True, queue=event.queue, caller=event.by))
            case e.Notified():
                self._post(event, Pending(size=len(to_json(event.data)), wake=event.wake))
            case e.RetryRequested():
                self._post(event, Pending(size=0, caller=self.retry_as))
                self.last_status = None
            case e.StaffReplied():
                for pending in self.inbox.values():
                    pending.wake &= not pending.message
                self._post(event, Pending(size=len(event.text), wake=False))
                self.last_status = "completed"

    def _apply_to_turn(self, event: e.Event) -> None:
        if isinstance(event, e.TurnStarted):
            self.turns += 1
            self.turn = OpenTurn(
                number=self.turns, seq=event.seq, at=event.at, caller=event.by, wants_model=bool(event.takes)
            )
            self.last_status, self.retry_as = None, event.by
            self._take(event)
        if (turn := self.turn) is None:
            return
        match event:
            case e.TurnEnded():
                self.turn, self.last_status, self.active_at = None, event.status, event.at
                for call in self.calls.values():
                    if call.status == "running":
                        call.status, call.answered = "straggling", True
            case e.StepStarted():
                self._take(event)
                turn.step, turn.retry_at, turn.gated = event.seq, None, False
            case e.StepCompleted():
                self._spend(event)
                self.floor = event.usage.total if self.compacted else self.floor
                self.context, self.compacted = event.usage.total, False
                carries_on = turn.stop in ("max_tokens", "pause_turn")
                turn.text = (turn.text if carries_on else "") + event.text or turn.text
                turn.unfinished = turn.unfinished + 1 if event.stop in UNFINISHED else 0
                turn.step, turn.steps, turn.stop, turn.faults = None, turn.steps + 1, event.stop, []
                turn.wants_model = event.stop in UNFINISHED
                turn.too_long = event.stop == "model_context_window_exceeded"
            case e.StepFailed():
                turn.step, turn.retry_at = None, _later(event.retry_at, event)
                turn.faults.append(event.fault)
                turn.too_long |= event.fault == "too_long"
            case e.ContextCompacted():
                self._spend(event)
                self.since, self.context, self.compacted, self.today = event.since, event.tokens, True, ""
                turn.too_long, turn.retry_at = False, None

    def _apply_to_calls(self, event: e.Event) -> None:
        turn = self.turn
        match event:
            case e.CallRequested() if turn:
                turn.wants_model, turn.stop = True, "tool_use"
                self.calls[event.call_id] = OpenCall(
                    id=event.call_id,
                    name=event.name,
                    input=event.input,
                    plan=event.plan,
                    caller=turn.caller,
                    requested_at=event.at,
                )
            case e.CallStarted():
                call = self.calls[event.call_id]
                call.status, call.attempt, call.started, call.due = "running", event.attempt, event.seq, None
            case e.CallRetrying():
                call = self.calls[event.call_id]
                call.status, call.due = "ready", _later(event.retry_at, event)
                call.failures += event.began
            case e.CallDelegated():
                call = self.calls[event.call_id]
                call.status, call.child, call.due, call.decided = "delegated", event.child, event.at, None
            case e.ChildReported():
                self._spend(event)
            case e.CallMerged() if turn:
                del self.calls[event.call_id]
                turn.asked.append(event.request_id)
                turn.gated |= self.requests[event.request_id].kind == "approval"
            case e.CallFinished():
                self._finish(event)
            case e.RequestOpened() if turn:
                call = self.calls[event.request.call_id]
                call.status, call.answered, call.child_request = "waiting", True, event.child_request
                if not event.child_request:
                    call.attempt -= 1  # It only asked. The tool has yet to run.
                self.requests[event.request.id] = event.request
                turn.asked.append(event.request.id)
                turn.gated |= event.request.kind == "approval" and not event.late
                if event.late:
                    self._post(event, Pending(size=len(event.request.summary), caller=call.caller))
            case e.RequestClosed():
                request = self.requests.pop(event.request_id)
                # To the back of the line, behind whatever is running.
                call = self.calls[event.call_id] = self.calls.pop(event.call_id)
                call.status, call.due, call.approved = "ready", None, request.summary
                call.decided = event if call.child else None

    def _finish(self, event: e.CallFinished) -> None:
        call = self.calls.pop(event.call_id)
        size = shown_bytes(event.output) + len(event.error or "")
        if event.late:
            self._post(event, Pending(size=size, wake=event.wake, caller=call.caller))
        else:
            self.context += estimate_tokens(size)
        if event.unknown:
            call.status, call.answered, call.input = "unknown", True, None
            self.calls[call.id] = call
            for old in [call for call in self.calls.values() if call.status == "unknown"][:-MAX_UNKNOWN]:
                del self.calls[old.id]

    def _post(self, event: e.Event, pending: Pending) -> None:
        if pending.caller == self.owner:
            pending.caller = None
        self.inbox[event.seq] = pending
        self._weigh(pending, 1)

    def _take(self, event: e.TurnStarted | e.StepStarted) -> None:
        self.today = event.today or self.today
        for seq in event.takes:
            pending = self.inbox.pop(seq)
            self._weigh(pending, -1)
            self.context += estimate_tokens(pending.size)

    def _weigh(self, pending: Pending, sign: int) -> None:
        self.inbox_bytes += sign * pending.size
        if pending.caller:
            self.inbox_caller_bytes += sign * len(to_json(pending.caller))

    def _spend(self, event: e.StepCompleted | e.ContextCompacted | e.ChildReported) -> None:
        if self.day != event.at.date():
            self.day, self.day_tokens = event.at.date(), 0
        self.day_tokens += event.usage.spent
        self.tokens += event.usage.spent
        if self.turn:
            self.turn.usage += event.usage

    def _remember(self, input_id: str, side: int) -> None:
        generated = input_id.startswith(GENERATED)
        seen = self.seen_generated if generated else self.seen
        digest = _digest(input_id)
        seen[digest] = seen.get(digest, 0) | side
        if len(seen) > (REMEMBERED_GENERATED_IDS if generated else REMEMBERED_IDS):
            del seen[next(iter(seen))]

    def _owe_hooks(self, event: e.Event) -> None:
        for hook, occasions in self.profile.hooks.items():
            if event.seq == 2 and "session.started" in occasions:  # The hooks weren't known until now.
                self.backlogs[hook] = Backlog(first=1, last=1)
            if e.is_among(event, occasions):
                self.backlogs.setdefault(hook, Backlog(first=event.seq, last=event.seq)).last = event.seq

    def _settle_hook(self, event: e.HookRan) -> None:
        owed = self.backlogs[event.hook]
        owed.first = event.event or owed.first
        if event.retry_at:
            owed.attempt, owed.due = owed.attempt + 1, _later(event.retry_at, event)
        elif owed.first < owed.last:
            owed.first, owed.attempt, owed.due = owed.first + 1, 0, None
        else:
            del self.backlogs[event.hook]


UNFINISHED = ("pause_turn", "max_tokens", "model_context_window_exceeded", "schema_enforcement_failed")
"""The stop reasons after which the model is asked to go on."""

_FOLDS = {
    **dict.fromkeys(
        ("session", "agent", "prompt", "takeover", "timer", "state", "input", "hook"),
        Standing._apply_to_session,
    ),
    **dict.fromkeys(("message", "event", "retry", "staff", "note"), Standing._apply_to_inbox),
    **dict.fromkeys(("turn", "step", "context"), Standing._apply_to_turn),
    **dict.fromkeys(("call", "child", "request"), Standing._apply_to_calls),
}


def side_of(caller: Caller | None, is_event: bool) -> int:
    """Each side has ids of its own, so that a customer can't silence another system by using one of its ids first."""
    return STAFF if is_event or (caller and caller.is_staff) else CUSTOMER


def _digest(input_id: str) -> str:
    return base64.b64encode(hashlib.blake2b(input_id.encode(), digest_size=9).digest()).decode()


def _later(moment: datetime | None, event: e.Event) -> datetime | None:
    """None for a moment that needs no timer."""
    return moment if moment and moment > event.at else None
