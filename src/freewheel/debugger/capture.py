"""Reads a session from Temporal and the store."""

from contextlib import aclosing, suppress

from google.protobuf.message import DecodeError
from temporalio.api.history.v1 import History

from freewheel.client import Client
from freewheel.client.remote import reaching
from freewheel.debugger.histories import carried, decrypt, start_of
from freewheel.debugger.recording import Recording, blobs_of
from freewheel.debugger.replaying import complete_log
from freewheel.errors import SessionNotFound, StoreError, Unavailable
from freewheel.log import events as e
from freewheel.runs import history_of
from freewheel.store import SessionStore

NO_WORKER = "No worker answered, so the events that aren't archived yet are as today's code replays them."
NO_LOG = "Where no worker answered, there was no log to compare with, and only Temporal's own check was made."


async def read_session(
    client: Client, session_id: str, *, until: int | None = None, children: bool = True, runs: bool = False
) -> Recording:
    """A session's events and blobs, up to `until`, and its subagents' sessions.

    With `runs` it also has the histories that `replay` and `write_export` need, and can do without a worker.
    """
    info = await client.session(session_id).info()
    files = (await client.store()).session(session_id)
    recording = Recording(session_id)
    try:
        if runs and info.running and not await client.has_worker():
            raise Unavailable(NO_WORKER)
        recording.events = await _read_events(client, session_id, until)
    except Unavailable:
        if not runs:
            raise
        recording.events = [event async for page in files.events() for event in page]
        recording.gaps.append(NO_WORKER)
    if runs:
        # After the events, so that the histories account for every one of them.
        await _read_runs(client, files, recording)
        if NO_WORKER in recording.gaps:
            await complete_log(recording)
    wanted = blobs_of(recording.events)
    recording.blobs = await files.get_blobs(wanted)
    if lost := len(wanted) - len(recording.blobs):
        recording.gaps.append(f"The store lacks {lost} of the session's {len(wanted)} blobs.")
    delegated = (event.child for event in recording.events if isinstance(event, e.CallDelegated))
    for child in dict.fromkeys(delegated if children else ()):
        try:
            recording.children[child] = await read_session(client, child, runs=runs)
        except SessionNotFound:
            recording.gaps.append(f"The subagent's session {child} was erased, or has yet to start.")
    return recording


async def read_open_run(client: Client, session_id: str) -> Recording:
    """All that a deploy can break: the run that workers will replay, and its events. No closed run runs again."""
    recording, head = Recording(session_id), None
    with suppress(Unavailable, SessionNotFound):
        if await client.has_worker():
            # Before the history, so that the history accounts for every event up to it.
            head = (await client.session(session_id).standing()).seq
    if (run := await _from_temporal(client, session_id, None)) is None:
        return recording
    if codec := client.temporal.data_converter.payload_codec:
        await decrypt(run, codec)
    recording.runs = [run]
    if head is None:
        recording.gaps.append(NO_LOG)
    elif (after := carry.standing.seq if (carry := carried(run)) else 0) < head:
        recording.events = await _read_events(client, session_id, head, after)
    return recording


async def _read_events(client: Client, session_id: str, until: int | None, after: int = 0) -> list[e.Event]:
    events = []
    async with aclosing(client.session(session_id).events(after)) as log:
        async for event in log:
            events.append(event)
            if event.seq == until:
                break
    return events


async def _read_runs(client: Client, files: SessionStore, recording: Recording) -> None:
    archived = await files.histories()
    # Temporal has the latest run, and any before it that are still to be archived.
    recent: dict[str, History] = {}
    run = await _from_temporal(client, recording.session_id, None)
    while run:
        recent[start_of(run).original_execution_run_id] = run
        previous = start_of(run).continued_execution_run_id
        if not previous or previous in archived:
            break
        run = await _from_temporal(client, recording.session_id, previous)
    recording.runs = [await _from_store(files, run_id) for run_id in archived if run_id not in recent]
    recording.runs += reversed(recent.values())
    held = {"", *archived, *recent}
    for each in recording.runs:
        if (previous := start_of(each).continued_execution_run_id) not in held:
            recording.gaps.append(f"Temporal deleted the run {previous} before it was archived.")
        if codec := client.temporal.data_converter.payload_codec:
            await decrypt(each, codec)


async def _from_temporal(client: Client, session_id: str, run_id: str | None) -> History | None:
    with reaching():
        return await history_of(client.temporal, session_id, run_id)


async def _from_store(files: SessionStore, run_id: str) -> History:
    try:
        if (run := History.FromString(await files.get_history(run_id))).events:
            return run
    except DecodeError:
        pass
    raise StoreError(
        f"The history of run {run_id} of session {files.session_id} is damaged. Restore the store from a backup."
    )
