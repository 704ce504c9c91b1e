"""Saves what terminated runs held. A run that Temporal or a person terminates has no chance to archive anything.

While Temporal keeps such a run, one that a worker had opened still answers queries, with all its signals taken in.
One that no worker had opened has no log, so its signals are put through the rules here.
"""

from datetime import UTC
from functools import partial

import structlog
from temporalio import activity
from temporalio.api.history.v1 import History
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus

from freewheel.activities.site import Site
from freewheel.log import events as e
from freewheel.log import wire
from freewheel.log.book import Book
from freewheel.reader import read_log
from freewheel.runs import body_in, has_run, history_of, owner_of, runs_of, runs_on
from freewheel.store import Manifest, Store
from freewheel.workflows import intake
from freewheel.workflows.ledger import Ledger

log = structlog.get_logger("freewheel.rescue")


async def adopt_stranded(temporal: Client, task_queue: str, store: Store) -> None:
    """Give a manifest to each session whose first run was terminated while no worker ran.

    Only a session that has one is rescued. To look for earlier runs of every new session instead would hold them all
    to the rate of Temporal's list, by default ten a second.
    """
    query = f"{runs_on(task_queue)} AND ExecutionStatus = 'Terminated'"
    runs = [run async for run in temporal.list_workflows(query) if not run.parent_id]
    for run in sorted(runs, key=lambda run: run.start_time):
        try:
            await _adopt(temporal, run, store)
        except (
            Exception
        ) as error:  # Whoever starts a workflow chooses its memo, and mustn't stop a worker by it.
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
    temporal = activity.client()
    runs = [run async for run in temporal.list_workflows(runs_of(site.session_id))]
    unopened: list[str] = []
    for run in sorted(runs, key=lambda run: run.start_time, reverse=True):
        if run.status == WorkflowExecutionStatus.COMPLETED:
            break
        if run.run_id == activity.info().workflow_run_id or run.task_queue != manifest.task_queue:
            continue
        if (history := await history_of(temporal, run.id, run.run_id)) and _was_opened(history):
            await _save_log(site, run.run_id, history)
            break  # As it opened, it did all this for the runs before it.
        if run.status != WorkflowExecutionStatus.FAILED:  # That is a refusal to open.
            unopened.append(run.run_id)
        if run.run_id == manifest.incarnation:
            break
    for run_id in reversed(unopened):
        await _save_signals(site, run_id, manifest)


def _was_opened(history: History) -> bool:
    """Its memo can't tell, since a roll-over hands the memo on."""
    changes = (event.workflow_properties_modified_event_attributes for event in history.events)
    return any(wire.MEMO in change.upserted_memo.fields for change in changes)


async def _save_log(site: Site, run_id: str, history: History) -> None:
    files, query = site.files, partial(site.query, run_id=run_id)
    # Each query replays the whole run, so a large one may take several attempts.
    async for page in read_log(query, files.events, await files.head(), None):
        await files.put_events(page)
    order = [*await files.histories(), run_id].index(run_id) + 1
    await files.put_history(order, run_id, history.SerializeToString())


async def _save_signals(site: Site, run_id: str, manifest: Manifest) -> None:
    standing = await site.files.standing()
    place = str(standing.seq).encode()
    # They go in one write, so if the log has grown since the first attempt, they are in it.
    if await site.files.claim(f"rescued-{run_id}", place) != place:
        return
    ledger = Ledger(site.session_id, standing, Book(first=standing.seq + 1))
    for event in (await history_of(activity.client(), site.session_id, run_id) or History()).events:
        ledger.now = event.event_time.ToDatetime(UTC)
        if not standing.seq:
            ledger.record(e.SessionStarted(owner=manifest.owner))
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name:
            body = await body_in(activity.client(), site.session_id, signal.input)
            intake.receive(ledger, signal.signal_name, body)
    await site.files.put_events(ledger.book.events)
