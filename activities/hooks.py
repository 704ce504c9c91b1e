"""Running one of the agent's hooks on an event."""

import hashlib
from contextlib import aclosing

import structlog

from freewheel.activities.site import Site
from freewheel.log import jobs
from freewheel.log.events import Event, is_among

log = structlog.get_logger("freewheel.hooks")


async def run_hook(site: Site, job: jobs.RunHook) -> jobs.HookResult:
    result = jobs.HookResult()
    try:
        event = await _earliest(site, job)
        result.event = event.seq
        name = f"{site.session_id}\n{job.hook}\n{event.seq}\n{event.at.isoformat()}"
        with site.agents.use() as opened:
            await opened.runtime.run_hook(
                job.hook,
                event,
                session_id=site.session_id,
                owner=job.owner,
                attempt=job.attempt,
                idempotency_key=hashlib.sha256(name.encode()).hexdigest()[:32],
            )
    except (Exception, SystemExit) as error:
        log.exception("a hook failed", hook=job.hook, seq=result.event, attempt=job.attempt)
        result.error = type(error).__name__
    return result


async def _earliest(site: Site, job: jobs.RunHook) -> Event:
    async with aclosing(site.read(job, job.first - 1, job.last)) as pages:
        async for page in pages:
            for event in page:
                # The last was one of its occasions at the time, whatever a deploy has changed since.
                if event.seq == job.last or is_among(event, job.occasions):
                    return event
    raise LookupError(f"The log lacks event {job.last}.")
