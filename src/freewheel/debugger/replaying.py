"""Runs today's workflow code over a session's histories, and compares the log that it writes with the recorded one.

Temporal checks only the kinds and the order of a workflow's commands. Code can pass that and still write another log,
and since an open run's log exists only by replay, that would change the past of a live session.
"""

from dataclasses import dataclass

from freewheel.debugger.histories import rolled_over, start_of
from freewheel.debugger.recording import Recording, RecordingError
from freewheel.log.events import Event
from freewheel.reruns import Replayed, rerun


@dataclass
class Divergence:
    """The first point at which today's code doesn't do what the session did."""

    session_id: str
    seq: int
    reason: str
    recorded: Event | None = None
    replayed: Event | None = None

    def __str__(self) -> str:
        return f"{self.session_id} diverges at event {self.seq}: {self.reason}"


async def replay(recording: Recording) -> list[Divergence]:
    """At most one for the session, and one for each subagent's. It calls no model and runs no tool."""
    found = [_compare(each, await replay_runs(each)) for each in recording.family()]
    return [divergence for divergence in found if divergence]


async def complete_log(recording: Recording) -> None:
    """Add the events that only the histories hold."""
    for run in await replay_runs(recording):
        if not recording.events or run.book.first <= recording.head + 1:
            recording.events += run.book.between(recording.head)


async def replay_runs(recording: Recording) -> list[Replayed]:
    try:
        return await rerun(recording.session_id, recording.runs)
    except TimeoutError:
        raise RecordingError(
            f"Temporal never finished replaying {recording.session_id}: a history is damaged."
        ) from None
    except (ValueError, RuntimeError) as error:
        raise RecordingError(f"Temporal can't replay a history of {recording.session_id}: {error}") from error


def _compare(recording: Recording, runs: list[Replayed]) -> Divergence | None:
    def recorded(seq: int) -> Event | None:
        return recording.events[seq - recording.first] if recording.first <= seq <= recording.head else None

    reached = recording.first - 1
    for place, run in enumerate(runs):
        book, later = run.book, runs[place + 1 :]
        # A session that was terminated goes on from its archive, and so disowns the events after that.
        resumed = (each.book for each in later if not start_of(each.history).continued_execution_run_id)
        for event in book.between(0, min((each.first - 1 for each in resumed if each.head), default=None)):
            if (original := recorded(event.seq)) and original != event:
                reason = _difference(original, event)
                return Divergence(recording.session_id, event.seq, reason, original, event)
        reached = max(reached, book.head)
        if run.failure:
            reason = f"Temporal refuses the replay. {_message(run.failure)}"
            return Divergence(recording.session_id, max(reached, 1), reason, recorded(reached))
        # A roll-over hands its last events on to the next run, whose own record of them is checked in its turn.
        if not later and book.head and not rolled_over(run.history) and (missed := recorded(book.head + 1)):
            reason = f"The session recorded {missed.type}, and today's code records nothing."
            return Divergence(recording.session_id, missed.seq, reason, missed)
    return None


def _difference(recorded: Event, replayed: Event) -> str:
    if recorded.type != replayed.type:
        return f"The session recorded {recorded.type}, and today's code records {replayed.type}."
    fields = [f"`{name}`" for name, value in recorded if value != getattr(replayed, name)]
    return f"Today's code records this {recorded.type} with another {', '.join(fields)}."


def _message(failure: Exception) -> str:
    """The SDK gives the core's failure as Rust prints it, with the stack trace and all."""
    text = str(failure)
    _, found, rest = text.partition('message: "')
    return (rest.partition('", source: ')[0] if found else text)[:600]
