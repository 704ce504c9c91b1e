"""What a worker's activities share: the agent, the store, the log, and the way each one is run."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import structlog
from pydantic import BaseModel
from temporalio import activity
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from freewheel.activities.agents import Agents
from freewheel.errors import StoreError
from freewheel.live import Live
from freewheel.log import jobs, wire
from freewheel.log.book import RESIDENT
from freewheel.log.events import Event
from freewheel.observability.calls import SCENE
from freewheel.reader import read_log
from freewheel.store import Manifest, SessionStore, Store

BEAT_SECONDS = 1.0
TARDY = timedelta(seconds=0.5)
"""An activity that has waited this long in its worker beats at once."""
LATE = timedelta(seconds=2)
J = TypeVar("J", bound=jobs.Job)


@dataclass
class Site:
    agents: Agents
    store: Store
    live: Live
    roll_at: int
    indexed: bool = False
    unclaimed: dict[str, Manifest] = field(default_factory=dict)
    """By session, the manifests that the store was away for. Their runs may be terminated before it is back."""

    @property
    def session_id(self) -> str:
        return activity.info().workflow_id or ""

    @property
    def files(self) -> SessionStore:
        return self.store.session(self.session_id, lambda write: asyncio.shield(self._unless_erased(write)))

    async def run_is_gone(self) -> bool:
        """Whether Temporal has deleted the run that scheduled this activity, as an erasure has it do."""
        run = activity.client().get_workflow_handle(self.session_id, run_id=activity.info().workflow_run_id)
        try:
            await run.describe(rpc_timeout=timedelta(seconds=2))
        except RPCError as error:
            return error.status == RPCStatusCode.NOT_FOUND
        return False

    async def _unless_erased(self, write: Callable[[], Awaitable[Any]]) -> Any:
        """An erasure deletes the runs, then the manifest, and then looks again. So either it sees this write, or
        the look after the write sees the erasure. The look before it is for a tool that outlived its session.
        """
        if datetime.now(UTC) - activity.info().started_time > LATE and await self.run_is_gone():
            raise asyncio.CancelledError
        result = await write()
        with suppress(StoreError):
            if await self.files.manifest() is None and await self.run_is_gone():
                await self.files.erase()
        return result

    async def query(self, name: str, argument: object) -> bytes:
        """Ask the run that scheduled this activity."""
        run = activity.client().get_workflow_handle(self.session_id, run_id=activity.info().workflow_run_id)
        result: RawValue = await run.query(name, argument, result_type=RawValue)
        return result.payload.data

    async def read(
        self, job: jobs.Reading, after: int, until: int | None = None
    ) -> AsyncGenerator[list[Event], None]:
        """The log after a position, up to the job's. It takes no query if this process holds the workflow."""
        until = job.seq if until is None else until
        book = RESIDENT.get(activity.info().workflow_run_id or "")
        if book and [event.at for event in book.between(job.seq - 1, job.seq)] == [job.at]:
            async for events in self.files.events(after, min(until, book.first - 1)):
                yield events
            yield book.between(after, until)
        else:
            async for events in read_log(self.query, self.files.events, after, until):
                yield events


def as_activity(kind: type[J], work: Callable[[J], Awaitable[BaseModel | None]], *, lean: bool = True) -> Any:
    """Decodes the job, binds the session's id for logging, heartbeats, and encodes the result."""

    @activity.defn(name=kind.activity)
    async def run(raw: RawValue) -> RawValue:
        info = activity.info()
        structlog.contextvars.bind_contextvars(session=info.workflow_id)
        stop = None if info.is_local else every_second(activity.heartbeat)
        if stop and datetime.now(UTC) - info.started_time > TARDY:
            activity.heartbeat()
        try:
            job = kind.model_validate_json(raw.payload.data)
            SCENE.set((info.workflow_id or "", job.traceparent))
            result = await work(job)
        finally:
            if stop:
                stop()
        return wire.pack_lean(result) if result and lean else wire.pack(result or b"null")

    return run


def every_second(work: Callable[[], object]) -> Callable[[], None]:
    """Repeat `work`, starting a second from now, until the function that this returns is called."""
    later = functools.partial(asyncio.get_running_loop().call_later, BEAT_SECONDS)
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        timer = later(tick)
        work()

    timer = later(tick)
    return lambda: timer.cancel()


def user_cancelled() -> bool:
    """As against a shutdown or a time-out, which also arrive as cancellation."""
    details = activity.cancellation_details()
    return details is not None and details.cancel_requested
