"""A session's dealings with the store as a whole: opening it, and archiving its events and histories."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import structlog
from temporalio import activity
from temporalio.api.history.v1 import History
from temporalio.client import WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from freewheel.activities.site import Site
from freewheel.log import jobs, wire
from freewheel.log.standing import Standing
from freewheel.log.values import Profile
from freewheel.reader import read_log
from freewheel.store import Manifest
from freewheel.store.session import ENDED
from freewheel.visibility import runs_of

log = structlog.get_logger("freewheel.archive")


async def open_session(site: Site, job: jobs.Open) -> jobs.Opened:
    """Claim a new session's id. If the store already knows the id, the session goes on from what is archived."""
    owner, parent, resumed = job.owner, job.parent, None
    if job.incarnation:
        queue = activity.info().task_queue
        mine = Manifest(
            session_id=site.session_id,
            task_queue=queue,
            incarnation=job.incarnation,
            owner=owner,
            parent=parent.session_id if parent else None,
        )
        manifest = await site.files.claim_manifest(mine)
        if manifest.incarnation == job.incarnation and await site.run_is_gone():
            await site.files.erase()
            raise ApplicationError("The session was erased as it began.", non_retryable=True)
        if manifest.task_queue != queue:
            message = f"This session belongs to the agent on the task queue {manifest.task_queue}."
            raise ApplicationError(message, non_retryable=True)
        if manifest.origin and await site.files.is_half_forked():
            raise ApplicationError("This fork was never finished. Make it again.", non_retryable=True)
        owner = manifest.owner
        if manifest.incarnation != job.incarnation:
            await _rescue(site)
            resumed = await _resume(site)
            parent = resumed.standing.parent
    profile = Profile()
    with (
        site.agents.use() as opened,
        suppress(KeyError),
    ):  # Its first step will say that the subagent has gone.
        profile = opened.brief(parent.agent if parent else "").profile
    owner_key = await site.store.owner_key(owner.id) if owner and site.indexed else None
    return jobs.Opened(
        profile=profile,
        owner=owner,
        resumed=resumed,
        owner_key=owner_key,
        indexed=site.indexed,
        roll_at=site.roll_at,
    )


async def archive(site: Site, job: jobs.Archive) -> None:
    await site.files.put_events([event async for page in site.read(job, job.after) for event in page])
    if job.history:
        await _archive_history(site, *job.history)
    if job.ended:
        await site.files.write(ENDED, await _standing_at(site, job.seq))


async def _standing_at(site: Site, seq: int) -> bytes:
    """Empty if the workflow can't say. It only spares a reader the fold of the whole log."""
    with suppress(RPCError, WorkflowQueryFailedError, TimeoutError):
        standing = await asyncio.wait_for(site.query("_standing", True), 2)
        if Standing.model_validate_json(standing).seq == seq:
            return standing
    return b""


async def _rescue(site: Site) -> None:
    """A run that somebody terminated has archived nothing. While Temporal keeps it, it still answers queries."""
    runs = [run async for run in activity.client().list_workflows(runs_of(site.session_id))]
    for run in sorted(runs, key=lambda run: run.start_time, reverse=True):
        if run.status == WorkflowExecutionStatus.COMPLETED:
            return
        if run.run_id != activity.info().workflow_run_id and await _rescue_events(site, run.run_id):
            return await _archive_history(site, len(await site.files.histories()) + 1, run.run_id)


async def _rescue_events(site: Site, run_id: str) -> bool:
    """False if it has none that the store lacks, is gone, or was never opened by a worker."""
    after = await site.files.head()
    try:
        run = await activity.client().get_workflow_handle(site.session_id, run_id=run_id).describe()
        if (await wire.card_of(run)).opened:
            # Each query replays the whole run, so a large one may take several attempts. They keep what they read.
            async for page in read_log(partial(site.query, run_id=run_id), site.files.events, after, None):
                await site.files.put_events(page)
    except RPCError as error:
        if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.FAILED_PRECONDITION):
            raise
    return await site.files.head() > after


async def _resume(site: Site) -> jobs.Carry:
    standing, last_at = await site.files.standing(), datetime.now(UTC)
    async for page in site.files.events(max(standing.seq - 1, 0)):
        last_at = page[-1].at
    return jobs.Carry(standing=standing, last_at=last_at, run=len(await site.files.histories()) + 1)


async def _archive_history(site: Site, order: int, run_id: str) -> None:
    try:
        history = await activity.client().get_workflow_handle(site.session_id, run_id=run_id).fetch_history()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        log.warning("Temporal deleted a run before its history was archived; its events are kept", run=run_id)
    else:
        await site.files.put_history(order, run_id, History(events=history.events).SerializeToString())
