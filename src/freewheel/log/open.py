"""What a session can have open: the parts of its `Standing`."""

import hashlib
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from freewheel.log import events as e
from freewheel.log.values import Caller, Plan, Record, Usage


class Pending(Record):
    """An event that the model has yet to see."""

    size: int
    wake: bool = True
    message: bool = False
    queue: bool = False
    caller: Caller | None = None
    """The owner, if there is none."""


class OpenTurn(Record):
    number: int
    seq: int
    at: datetime | None = None
    caller: Caller | None = None
    wants_model: bool = False
    step: int | None = None
    """The step in flight."""
    steps: int = 0
    usage: Usage = Field(default_factory=Usage)
    text: str = ""
    stop: str = ""
    """Why the last step stopped."""
    unfinished: int = 0
    """Steps in a row that were paused or cut short."""
    faults: list[str] = []
    """Since the last step that completed."""
    retry_at: datetime | None = None
    too_long: bool = False
    gated: bool = False
    """A call of the last step waits for approval, so the writes after it don't run."""
    asked: list[str] = []
    """The requests that this turn opened or met again."""


class OpenCall(Record):
    id: str
    name: str
    input: Any = None
    plan: Plan
    caller: Caller | None = None
    requested_at: datetime
    status: Literal["ready", "running", "waiting", "delegated", "straggling", "unknown"] = "ready"
    """A call straggles when its turn was cancelled, and it may still change the world."""
    attempt: int = 0
    failures: int = 0
    started: int = 0
    due: datetime | None = None
    """When a ready call may start; when a delegated one started."""
    answered: bool = False
    """The model has had a result for it."""
    approved: str | None = None
    """The summary that a person approved."""
    child: str | None = None
    child_request: str | None = None
    decided: e.RequestClosed | None = None
    """A decision that the subagent has yet to hear."""

    def key(self, session_id: str) -> str:
        """The same for each attempt. The time sets it apart from a call in an erased session of the same id."""
        return hashlib.sha256(
            f"{session_id}\n{self.id}\n{self.requested_at.isoformat()}".encode()
        ).hexdigest()[:32]


class Backlog(Record):
    """The stretch of the log in which a hook has events to run on. It stays this small however far behind that is."""

    first: int
    last: int
    attempt: int = 0
    due: datetime | None = None
