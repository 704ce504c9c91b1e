"""Archives a session's events and histories in the store."""

import asyncio
from contextlib import suppress

import structlog
from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from freewheel.activities.site import Site
from freewheel.log import jobs
from freewheel.log.standing import Standing
from freewheel.runs import history_of
from freewheel.store.session import ENDED

log = structlog.get_logger("freewheel.archive")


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


async def _archive_history(site: Site, order: int, run_id: str) -> None:
    if history := await history_of(activity.client(), site.session_id, run_id):
        await site.files.put_history(order, run_id, history.SerializeToString())
    else:
        log.warning("Temporal deleted a run before its history was archived; its events are kept", run=run_id)
