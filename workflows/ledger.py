"""What the rules work on: the log so far, where it stands, and the commands that the workflow is to carry out."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from freewheel.log.book import Book
from freewheel.log.events import Event
from freewheel.log.inputs import Input
from freewheel.log.jobs import Job, Start
from freewheel.log.standing import Standing

NEVER = datetime.min.replace(tzinfo=UTC)
MAX_BACKOFF = 60.0


@dataclass
class Run:
    """Run an activity, once. The rules decide on retries, so that the log shows them."""

    job: Job
    summary: str
    timeout: float = 60
    local: bool = False
    insist: bool = False
    """Let Temporal retry it until it succeeds."""


@dataclass
class StartChild:
    session_id: str
    start: Start


@dataclass
class Signal:
    session_id: str
    input: Input


@dataclass
class Cancel:
    pass


Command = Run | StartChild | Signal


def is_local(command: Command) -> bool:
    return isinstance(command, Run) and command.local


class Spot(NamedTuple):
    """Where an input is in the log."""

    start: int
    """The first event to read, to learn what came of it."""
    own: int


@dataclass
class Ledger:
    session_id: str
    standing: Standing = field(default_factory=Standing)
    book: Book = field(default_factory=Book)
    now: datetime = NEVER
    rung: datetime = NEVER
    """The latest alarm that has gone off. Deadlines are compared with this and not with `now`, so that each one
    passes at a point that the history records."""
    alarm: datetime | None = None
    """The earliest deadline that the rules are waiting for."""
    running: dict[str, Command] = field(default_factory=dict)
    """By key, the commands whose results are still to come."""
    commands: list[tuple[str, Command | Cancel]] = field(default_factory=list)
    """Those that the workflow has yet to pick up."""
    places: dict[str, Spot] = field(default_factory=dict)
    """By input id."""
    traces: dict[int, str] = field(default_factory=dict)
    """By `seq`, the `traceparent` of the input that led to an event."""
    last_at: datetime = NEVER
    finished: bool = False
    """A subagent has made its last report, and should end."""
    draining: bool = False
    """The run is about to roll over, so no new activity starts."""

    def record(self, event: Event) -> None:
        """Append an event and fold it into the standing. Nothing else changes where a session stands."""
        turn = self.standing.turn
        event.seq, event.at = self.standing.seq + 1, self.now
        if event.turn is None and turn:
            event.turn = turn.number
        if event.input_id:
            self.places[event.input_id] = Spot(turn.seq if turn else event.seq, event.seq)
        self.standing.apply(event)
        self.book.events.append(event)
        self.last_at = event.at

    def start(self, key: str, command: Command) -> None:
        self.running[key] = command
        self.commands.append((key, command))

    def cancel(self, key: str) -> None:
        if key in self.running:
            self.commands.append((key, Cancel()))

    def is_due(self, moment: datetime | None) -> bool:
        """Whether a moment has come. If it hasn't, the workflow will be woken for it."""
        if moment is None or moment <= self.rung:
            return True
        self.alarm = min(self.alarm or moment, moment)
        return False

    def after(self, seconds: float) -> datetime:
        return self.now + timedelta(seconds=seconds)


def backoff(failures: int, longest: float = MAX_BACKOFF) -> float:
    """Seconds to wait after the nth failure in a row: 0.5, 1, 2 ..."""
    return min(0.25 * 2.0 ** min(failures, 20), longest)
