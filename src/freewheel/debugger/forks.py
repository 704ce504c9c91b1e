"""Forks: new sessions that begin as a copy of another's log.

A fork is written to the store, and its workflow takes it up from there like any archived session. The manifest goes
first, so that the id is ours and an erasure finds all of it. The segment with event 1 goes last: until it is there,
clients and workers refuse the id, and the same request can be made again to finish the job.
"""

import hashlib
import secrets
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError
from pydantic_core import to_json

from freewheel.client import Client, Session
from freewheel.debugger.capture import read_session
from freewheel.debugger.recording import Recording, blobs_of
from freewheel.errors import Refused, SessionNotFound
from freewheel.log import events as e
from freewheel.log import inputs
from freewheel.log.book import Book
from freewheel.log.values import Stored
from freewheel.providers import provider_for
from freewheel.store import Manifest, SessionStore
from freewheel.workflows import intake, rules
from freewheel.workflows.ledger import Ledger

SEGMENT_EVENTS = 2000

_BEFORE_AN_ANSWER = (e.TurnStarted, e.StepStarted, e.StepFailed, e.PromptChanged, e.AgentChanged)


async def fork(
    client: Client,
    session_id: str,
    at: int,
    new_id: str | None = None,
    *,
    message: str | None = None,
    model: str | None = None,
    instructions: str | None = None,
) -> Session:
    """Start a session with the transcript and state that another had at event `at`.

    Whatever was unanswered there is answered. `message` replaces a message that was, and otherwise follows.
    """
    origin = await read_session(client, session_id, children=False)
    seq, replaced = _cut(origin, at, replacing=message is not None)
    events, standing = origin.until(seq), origin.standing_at(seq)
    if standing.parent:
        raise Refused(
            "invalid", f"{session_id} is a subagent's session. Fork its parent, {standing.parent.session_id}."
        )
    if model is not None:
        provider_for(model)
    said = None if message is None else _message(message, replaced)
    session = client.session(
        f"{session_id[:50]}-fork-{secrets.token_hex(3)}" if new_id is None else new_id, owner=standing.owner
    )
    files = (await client.store()).session(session.id)
    wish = hashlib.sha256(to_json([session_id, seq, events[-1].at, message, model, instructions])).hexdigest()
    manifest = Manifest(
        session_id=session.id,
        task_queue=client.settings.task_queue,
        incarnation=f"{wish[:16]}-{secrets.token_hex(8)}",
        owner=standing.owner,
        origin=session_id,
    )
    await _claim(session, files, manifest)
    for blob in blobs_of([*events, replaced] if replaced else events):
        if blob.key in origin.blobs:
            await files.write_blob(blob, origin.blobs[blob.key])

    # A fork of a fork keeps that one's model and instructions, unless it is given others.
    earlier = standing.fork or e.SessionForked(origin=session_id, origin_seq=seq)
    given: Stored | None = None if instructions is None else await files.put_value(instructions)
    ledger = Ledger(session.id, standing, Book(events=events), now=datetime.now(UTC))
    in_mid_turn = standing.turn is not None
    rules.fork(ledger, session_id, model or earlier.model, given or earlier.instructions)
    if said:
        intake.accept(ledger, said)
    elif in_mid_turn and not any(pending.wake for pending in standing.inbox.values()):
        ledger.record(e.RetryRequested())
    for start in reversed(range(0, len(events), SEGMENT_EVENTS)):
        await files.put_events(ledger.book.events[start : start + SEGMENT_EVENTS])
    await session.start()
    return session


def _cut(origin: Recording, at: int, replacing: bool) -> tuple[int, e.MessageReceived | None]:
    """The last event to copy, and the message that is to be replaced."""
    last = next(event for event in reversed(origin.until(at)) if not isinstance(event, _BEFORE_AN_ANSWER))
    if replacing and isinstance(last, e.MessageReceived):
        return last.seq - 1, last
    while at < origin.head and _inseparable(origin.events[at - 1], origin.events[at]):
        at += 1
    return at, None


def _inseparable(event: e.Event, following: e.Event) -> bool:
    """Whether two events were recorded as one, so that a log which ended between them would make no sense."""
    match following:
        case e.CallRequested():
            return True
        case e.StateChanged() | e.CallFinished() if isinstance(event, e.StateChanged | e.RequestClosed):
            return event.call_id is not None and event.call_id == following.call_id
        case e.TurnEnded():
            return following.status in ("completed", "waiting")
    return False


def _message(text: str, replaced: e.MessageReceived | None) -> inputs.Message:
    try:
        if replaced:
            return inputs.Message(text=text, caller=replaced.by, attachments=replaced.attachments)
        return inputs.Message(text=text)
    except ValidationError as error:
        raise Refused("invalid", f"The fork's message can't be sent: {inputs.explain(error)}") from None


async def _claim(session: Session, files: SessionStore, mine: Manifest) -> None:
    taken = Refused("conflict", f"There is a session {session.id} already. Give the fork another id.")
    if await files.manifest() is None:
        # Temporal may have a session that no worker has opened.
        with suppress(SessionNotFound):
            await session.info()
            raise taken
    winner = await files.claim_manifest(mine)
    same_wish = winner.incarnation.partition("-")[0] == mine.incarnation.partition("-")[0]
    if not same_wish or not await files.is_half_forked():
        raise taken
