"""One session's workflow, as seen from outside: starting, signalling, updating and querying it."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import (
    WithStartWorkflowOperation,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
    WorkflowUpdateStage,
)
from temporalio.common import RawValue, WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from freewheel.client.listing import SessionInfo, info_of, stored_info
from freewheel.client.remote import Remote, reaching
from freewheel.errors import Refused, SessionNotFound, StoreError, Unavailable
from freewheel.log import wire
from freewheel.log.answer import Answer
from freewheel.log.events import Event
from freewheel.log.inputs import Input
from freewheel.log.jobs import Start
from freewheel.log.values import Caller
from freewheel.reader import BEYOND, read_log, read_page
from freewheel.runs import unless_missing
from freewheel.store import SessionStore

FULL_BYTES = 32 * 1024 * 1024
"""A run can't roll over without a worker and the store. At 50 MiB Temporal would terminate it, inputs and all."""
UPDATE_SECONDS = 3.0
"""After this, an update that no worker has taken is sent again as a signal, which needs none."""
QUERY_SECONDS = 5.0
WORKER_PATIENCE = 15.0
"""Long enough for a crashed worker's sessions to move, or for a restart."""
BUSY_PATIENCE = 300.0
STORE_SECONDS = 1.0

_TIMED_OUT = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)
_PASSING = (
    *_TIMED_OUT,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNKNOWN,
)


class Link:
    def __init__(self, remote: Remote, session_id: str, owner: Caller | None) -> None:
        self.remote, self.id, self.owner = remote, session_id, owner
        self.handle = remote.temporal.get_workflow_handle(session_id)
        self._history_bytes = 0

    async def files(self) -> SessionStore:
        return (await self.remote.store()).session(self.id)

    async def info(self) -> SessionInfo | None:
        """From Temporal, and from the store for a session that Temporal has deleted or no worker has opened."""
        await self.remote.check_keys()
        info, opened = None, False
        with reaching(), unless_missing():
            async with self.remote.requests:
                found = await self.handle.describe()
            if found.workflow_type != wire.WORKFLOW:
                raise Refused(
                    "conflict", f"The id {self.id} belongs to a workflow of the type {found.workflow_type}."
                )
            self._check_agent(found.task_queue)  # First, since another agent's memo may be under other keys.
            card = await wire.card_of(found)
            self._history_bytes = 0 if found.close_time else found.raw_info.history_size_bytes
            info, opened = info_of(found, card), card.opened
        if not opened and (kept := await self._stored_info()):
            info = kept.model_copy(update={"run_id": info.run_id, "running": info.running}) if info else kept
        if info is None:
            self.remote.distrust(self.id)  # It may have been erased since this client last saw it.
        else:
            self._check_agent(info.task_queue)
        return info

    def _check_agent(self, task_queue: str) -> None:
        if task_queue != self.remote.task_queue:
            raise Refused(
                "conflict",
                f"The session {self.id} belongs to the agent on the task queue {task_queue}, and this client is "
                f"for {self.remote.task_queue}. Choose another id, or set FREEWHEEL_TASK_QUEUE.",
            )

    async def require(self) -> SessionInfo:
        if info := await self.info():
            return info
        raise SessionNotFound(f"There is no session {self.id} on the task queue {self.remote.task_queue}.")

    async def admit(self, *, create: bool, after_end: bool = False) -> bool:
        """Raise if an input would go astray. True if the workflow was running when this client last looked."""
        if self.remote.trusts(self.id):
            return True
        self.remote.distrust(self.id)
        info = await (self.info() if create else self.require())
        if info and info.ended and not after_end:
            raise self._ended()
        if self._history_bytes > FULL_BYTES:
            raise Refused(
                "full",
                f"{self._history_bytes:,} bytes of input to {self.id} are waiting for a worker or the store. "
                "Send it again once they are back.",
            )
        if info and info.running and not info.ended:
            self.remote.trust(self.id)
        return info is not None and info.running

    async def signal(self, item: Input | None, *, after_end: bool = False) -> None:
        """Start the workflow if it isn't running, and give it the input."""
        await self.remote.check_keys()
        body = item and wire.pack_lean(item)
        with_input: dict[str, Any] = (
            {"start_signal": item.action, "start_signal_args": [body]} if item else {}
        )
        try:
            with reaching():
                async with self.remote.requests:
                    await self.remote.temporal.start_workflow(
                        wire.WORKFLOW, **self._start(after_end), **with_input
                    )
        except WorkflowAlreadyStartedError:
            self.remote.distrust(self.id)
            raise self._ended() from None
        if not after_end:
            self.remote.trust(self.id, len(body.payload.data) if body else 0)

    async def update(self, name: str, body: RawValue, *, running: bool) -> Answer | None:
        """The quick way: one request that returns the answer. None if the input may not have arrived."""
        # Temporal allows few updates in flight, so a crowd of askers goes by signal.
        if self.id in self.remote.updating:
            return None
        self.remote.updating.add(self.id)
        # Not the input's id: Temporal would answer a second delivery with the first one's refusal.
        options: dict[str, Any] = {
            "id": secrets.token_urlsafe(9),
            "wait_for_stage": WorkflowUpdateStage.ACCEPTED,
            "result_type": RawValue,
        }
        try:
            async with self.remote.unaccepted, asyncio.timeout(UPDATE_SECONDS):
                handle = await (
                    self.handle.start_update(name, body, **options)
                    if running
                    else self._update_with_start(name, body, options)
                )
            self.remote.trust(self.id)
            return Answer.model_validate_json((await handle.result()).payload.data)
        except (
            RPCError,
            TimeoutError,
            WorkflowUpdateFailedError,
            WorkflowAlreadyStartedError,
            WorkflowUpdateRPCTimeoutOrCancelledError,
        ):
            # The SDK reports a cancellation, the caller's as well as our time-out's, as the last of those.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
        finally:
            self.remote.updating.discard(self.id)
        return None

    async def query(self, name: str, *argument: object) -> bytes:
        began, polled, failures = time.monotonic(), None, 0
        deadline = began + WORKER_PATIENCE
        while True:
            try:
                timeout = timedelta(seconds=QUERY_SECONDS)
                result: RawValue = await self.handle.query(
                    name, args=argument, result_type=RawValue, rpc_timeout=timeout
                )
                return result.payload.data
            except WorkflowQueryFailedError as error:
                # It may have failed just before the run opened, so only a later failure counts.
                failures += await self._is_opened()
                if failures == 3:
                    raise Unavailable(f"The worker couldn't read the session {self.id}: {error}") from error
                if time.monotonic() > began + BUSY_PATIENCE:
                    raise Unavailable(
                        f"The session {self.id} can't be opened, most likely since its worker can't reach the store. "
                        "What has been sent is safe, and waits for it."
                    ) from error
                await asyncio.sleep(min(time.monotonic() - began, 1))
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    raise SessionNotFound(f"There is no session {self.id}.") from None
                if error.status in _TIMED_OUT:
                    # Workers that go on taking tasks are only behind.
                    before, polled = polled, max(await self.remote.polls() or [], default=None)
                    if before and polled and polled > before:
                        deadline = min(time.monotonic() + WORKER_PATIENCE, began + BUSY_PATIENCE)
                if error.status not in _PASSING or time.monotonic() > deadline:
                    raise Unavailable(
                        f"No worker answered on the task queue {self.remote.task_queue} ({error.message}). Start one "
                        "with `freewheel worker` or `freewheel dev`. What has been sent is safe, and waits for it."
                    ) from error
                await asyncio.sleep(0.2)

    async def head(self) -> int:
        return (await read_page(self.query, BEYOND)).head

    async def read(self, after: int, until: int | None = None) -> AsyncIterator[list[Event]]:
        try:
            async for page in read_log(self.query, self.archived, after, until):
                yield page
                after = page[-1].seq
        except SessionNotFound:
            if await self._stored_info():
                async for page in self.archived(after, until):
                    yield page
            elif after:
                raise  # It was erased while it was being read.

    async def archived(self, after: int, until: int | None) -> AsyncIterator[list[Event]]:
        async for page in (await self.files()).events(after, until):
            yield page

    async def _is_opened(self) -> bool:
        with reaching(), unless_missing():
            return (await wire.card_of(await self.handle.describe())).opened
        return True

    async def _stored_info(self) -> SessionInfo | None:
        # A text message needs no store. The workflow checks the manifest again, and has the last word.
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(STORE_SECONDS):
                files = self.remote.unchecked_store.session(self.id)
                info = await stored_info(files)
                if info and info.origin and await files.is_half_forked():
                    raise Refused(
                        "conflict",
                        f"The fork {self.id} of {info.origin} was never finished. Fork again with the same options "
                        f"and --as {self.id}, or erase it.",
                    )
                return info
        return None

    async def _update_with_start(self, name: str, body: RawValue, options: dict[str, Any]) -> Any:
        start: Any = WithStartWorkflowOperation(wire.WORKFLOW, **self._start(after_end=False))
        try:
            return await self.remote.temporal.start_update_with_start_workflow(
                name, body, start_workflow_operation=start, **options
            )
        except (RPCError, WorkflowAlreadyStartedError, WorkflowUpdateRPCTimeoutOrCancelledError):
            # The SDK puts the error in this future too, which complains if nobody looks at it.
            await asyncio.gather(start.workflow_handle(), return_exceptions=True)
            raise

    def _start(self, after_end: bool) -> dict[str, Any]:
        reuse = WorkflowIDReusePolicy
        return {
            "args": [wire.pack_lean(Start(owner=self.owner))],
            "id": self.id,
            "task_queue": self.remote.task_queue,
            "id_conflict_policy": WorkflowIDConflictPolicy.USE_EXISTING,
            "id_reuse_policy": reuse.ALLOW_DUPLICATE if after_end else reuse.ALLOW_DUPLICATE_FAILED_ONLY,
            "task_timeout": timedelta(seconds=wire.TASK_SECONDS),
            "memo": {wire.MEMO: wire.as_json(wire.Card(owner=self.owner))},
        }

    def _ended(self) -> Refused:
        return Refused("ended", f"The session {self.id} has ended. Reopen it to carry on.")
