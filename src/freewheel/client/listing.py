"""What can be known of sessions without a worker."""

from collections.abc import AsyncIterator
from datetime import datetime

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus

from freewheel.client.remote import Remote
from freewheel.errors import StoreError
from freewheel.log import wire
from freewheel.log.inputs import Need
from freewheel.log.values import Caller, Record
from freewheel.runs import is_indexed, quoted, runs_on, unless_missing
from freewheel.store import SessionStore
from freewheel.store.session import ENDED


class SessionInfo(Record):
    id: str
    task_queue: str
    owner: Caller | None = None
    ended: bool = False
    needs: list[Need] = []
    """Why it waits for a person."""
    parent: str | None = None
    """For a subagent's session."""
    origin: str | None = None
    """For a fork."""
    started: datetime
    """When its latest run did."""
    run_id: str | None = None
    """None once Temporal has deleted it."""
    running: bool = False


def info_of(execution: WorkflowExecution, card: wire.Card) -> SessionInfo:
    return SessionInfo(
        id=execution.id,
        task_queue=execution.task_queue,
        started=execution.start_time,
        run_id=execution.run_id,
        running=execution.status == WorkflowExecutionStatus.RUNNING,
        owner=card.owner,
        ended=card.ended,
        needs=card.needs,
        parent=card.parent,
        origin=card.origin,
    )


async def stored_info(files: SessionStore) -> SessionInfo | None:
    if (manifest := await files.manifest()) is None:
        return None
    return SessionInfo(
        id=manifest.session_id,
        task_queue=manifest.task_queue,
        owner=manifest.owner,
        ended=await files.read(ENDED) is not None,
        parent=manifest.parent,
        origin=manifest.origin,
        started=manifest.created,
    )


async def list_sessions(
    remote: Remote, owner: str | None, needs: list[Need], ended: bool | None, children: bool
) -> AsyncIterator[SessionInfo]:
    def wanted(info: SessionInfo) -> bool:
        return (
            info.task_queue == remote.task_queue
            and (owner is None or (info.owner is not None and info.owner.id == owner))
            and (not needs or any(need in info.needs for need in needs))
            and ended in (None, info.ended)
            and (children or info.parent is None or "unknown" in needs)
        )

    try:
        store = await remote.store() if owner else None
    except StoreError:
        store = None  # The memos still tell of all that Temporal has.
    terms = [runs_on(remote.task_queue)]
    terms.append("ExecutionStatus = 'Running'" if ended is False else "ExecutionStatus != 'ContinuedAsNew'")
    if (needs or store) and await is_indexed(remote.temporal):
        if needs:
            terms.append(f"{wire.NEEDS_KEY.name} IN ({', '.join(map(quoted, needs))})")
        if store and owner:
            terms.append(f"{wire.OWNER_KEY.name} = '{await store.owner_key(owner)}'")
    seen: set[str] = set()
    async for execution in remote.temporal.list_workflows(" AND ".join(terms)):
        if execution.id not in seen:
            seen.add(execution.id)
            info = info_of(execution, await wire.card_of(execution))
            # A terminated run keeps its needs, which a later run may have met.
            if wanted(info) and (info.running or not needs or await _is_latest(remote, info)):
                yield info
    if store and owner and not needs and ended is not False:
        # Those that Temporal has deleted, or has yet to index.
        for session_id in reversed(await store.sessions_of(owner)):
            if (
                session_id not in seen
                and (kept := await stored_info(store.session(session_id)))
                and wanted(kept)
            ):
                yield kept


async def _is_latest(remote: Remote, info: SessionInfo) -> bool:
    with unless_missing():
        return (await remote.temporal.get_workflow_handle(info.id).describe()).run_id == info.run_id
    return False
