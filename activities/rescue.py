"""Saves what terminated runs held. A run that Temporal or a person terminates has no chance to archive anything.

Its log comes back by replay. The signals that no worker got to are put through the rules here, since there may be more
of them than one run's history can hold.
"""

from datetime import UTC

import structlog
from temporalio import activity
from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError

from freewheel.activities.site import Site
from freewheel.errors import Refused
from freewheel.keys import UnreadableData
from freewheel.log import events as e
from freewheel.log import jobs, wire
from freewheel.log.book import Book
from freewheel.reruns import rerun
from freewheel.runs import body_in, has_run, history_of, owner_of, runs_of, runs_on, unless_missing
from freewheel.store import Manifest, Store
from freewheel.workflows import intake, rules
from freewheel.workflows.ledger import Ledger, Signal

log = structlog.get_logger("freewheel.rescue")


async def adopt_stranded(temporal: Client, task_queue: str, store: Store) -> None:
    """Give a manifest to each session whose first run was terminated while no worker ran.

    Only a session that has one is rescued. To look for earlier runs of every new session instead would hold them all
    to the rate of Temporal's list, by default ten a second.
    """
    query = f"{runs_on(task_queue)} AND ExecutionStatus = 'Terminated'"
    try:
        runs = [run async for run in temporal.list_workflows(query) if not run.parent_id]
    except RPCError as error:
        log.warning("terminated runs can't be listed", status=error.status.name)
        return
    for run in sorted(runs, key=lambda run: run.start_time):
        try:
            await _adopt(temporal, run, store)
        except Exception as error:
            # Whoever starts a workflow chooses its memo, and mustn't stop a worker by it.
            log.warning("a terminated run can't be read", session=run.id, error=type(error).__name__)


async def _adopt(temporal: Client, run: WorkflowExecution, store: Store) -> None:
    files = store.session(run.id)
    if (await wire.card_of(run)).opened or await files.manifest():
        return
    owner = await owner_of(temporal, run)
    mine = Manifest(session_id=run.id, task_queue=run.task_queue, incarnation=run.run_id, owner=owner)
    if await files.claim_manifest(mine) == mine and not await has_run(temporal, run.id, run.run_id):
        await files.erase()  # An erasure terminates runs too, and this one has finished.


async def rescue(site: Site, manifest: Manifest) -> None:
    """Add to the archive what the runs before this one left out of it. An attempt keeps what earlier ones saved."""
    for run_id in reversed(await _unsaved_runs(manifest)):
        if history := await history_of(activity.client(), site.session_id, run_id):
            await _save_log(site, run_id, history)
            await _save_signals(site, run_id, _unread_signals(history), manifest)


async def _unsaved_runs(manifest: Manifest) -> list[str]:
    """Latest first. Only their ids, since each history may take 50 MiB."""
    temporal, found = activity.client(), []
    runs = [run async for run in temporal.list_workflows(runs_of(manifest.session_id))]
    for run in sorted(runs, key=lambda run: run.start_time, reverse=True):
        if run.status == WorkflowExecutionStatus.COMPLETED:
            break
        refused = run.status == WorkflowExecutionStatus.FAILED or run.task_queue != manifest.task_queue
        if refused or run.run_id == activity.info().workflow_run_id:
            continue
        found.append(run.run_id)
        history = await history_of(temporal, run.id, run.run_id)
        # As a run opens, it does all this for those before it.
        if run.run_id == manifest.incarnation or (history and _was_opened(history)):
            break
    return found


def _was_opened(history: History) -> bool:
    """Its memo can't tell, since a roll-over hands the memo on."""
    changes = (event.workflow_properties_modified_event_attributes for event in history.events)
    return any(wire.MEMO in change.upserted_memo.fields for change in changes)


async def _save_log(site: Site, run_id: str, history: History) -> None:
    temporal, files = activity.client(), site.files
    started, events = history.events[0].workflow_execution_started_event_attributes, []
    if _was_opened(history):
        (run,) = await rerun(
            site.session_id, [history], namespace=temporal.namespace, data_converter=temporal.data_converter
        )
        if run.failure:
            log.warning("a terminated run replays only in part", run=run_id, last_event=run.book.head)
        events = run.book.events
        order = [*await files.histories(), run_id].index(run_id) + 1
        await files.put_history(order, run_id, history.SerializeToString())
    elif started.continued_execution_run_id:
        start = jobs.Start.model_validate_json(await body_in(temporal, site.session_id, started.input))
        events = start.carry.tail if start.carry else []
    head = await files.head()
    await files.put_events([event for event in events if event.seq > head])


def _unread_signals(history: History) -> list[HistoryEvent]:
    tasks = (event.workflow_task_completed_event_attributes.started_event_id for event in history.events)
    read = max(tasks) if _was_opened(history) else 0
    unread = history.events[read:]
    return [event for event in unread if event.HasField("workflow_execution_signaled_event_attributes")]


async def _save_signals(site: Site, run_id: str, signals: list[HistoryEvent], manifest: Manifest) -> None:
    if not signals:
        return
    temporal, standing = activity.client(), await site.files.standing()
    place = str(standing.seq).encode()
    # They go in one write, so if the log has grown since the first attempt, they are in it.
    if await site.files.claim(f"rescued-{run_id}", place) != place:
        return
    ledger = Ledger(site.session_id, standing, Book(first=standing.seq + 1))
    ledger.now = signals[0].event_time.ToDatetime(UTC)
    if not standing.seq:
        ledger.record(e.SessionStarted(owner=manifest.owner))
    rules.abandon(ledger)
    for event in signals:
        ledger.now = max(ledger.now, event.event_time.ToDatetime(UTC))
        signal = event.workflow_execution_signaled_event_attributes
        try:
            body = await body_in(temporal, site.session_id, signal.input)
        except UnreadableData as error:  # It halted that run, and mustn't halt this one.
            intake.reject(ledger, signal.signal_name, Refused("invalid", str(error)))
        else:
            rules.receive_late(ledger, signal.signal_name, body)
    # Subagents that are no longer needed have to be told. No activity has started.
    for _, command in ledger.commands:
        if isinstance(command, Signal):
            with unless_missing():
                target = temporal.get_workflow_handle(command.session_id)
                await target.signal(command.input.action, wire.pack(command.input))
    await site.files.put_events(ledger.book.events)
