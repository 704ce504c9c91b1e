"""Opens a run: settles whose session it is, and what it goes on from."""

from contextlib import suppress
from datetime import UTC, datetime

from temporalio import activity
from temporalio.exceptions import ApplicationError

from freewheel.activities.rescue import rescue
from freewheel.activities.site import Site
from freewheel.log import jobs
from freewheel.log.values import Profile
from freewheel.runs import has_run
from freewheel.store import Manifest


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
        manifest = await _claim(site, mine)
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
            await rescue(site, manifest)
            resumed = await _resume(site)
            parent = resumed.standing.parent
    profile = Profile()
    # If the subagent has gone, its first step will say so.
    with site.agents.use() as opened, suppress(KeyError):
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


async def _claim(site: Site, mine: Manifest) -> Manifest:
    """A run that tried before this one comes first, unless it has been erased."""
    earlier = site.unclaimed.get(site.session_id)
    if earlier and await has_run(activity.client(), site.session_id, earlier.incarnation):
        mine = earlier
    site.unclaimed[site.session_id] = mine
    manifest = await site.files.claim_manifest(mine)
    site.unclaimed.pop(site.session_id, None)
    return manifest


async def _resume(site: Site) -> jobs.Carry:
    standing, last_at = await site.files.standing(), datetime.now(UTC)
    async for page in site.files.events(max(standing.seq - 1, 0)):
        last_at = page[-1].at
    return jobs.Carry(standing=standing, last_at=last_at, run=len(await site.files.histories()) + 1)
