"""Erasing sessions from Temporal and the store. It needs no worker.

The order is what makes it safe to interrupt and to run beside workers: stop the workflows, parents first, so that no
new subagent starts; delete their runs; and only when those are gone empty the store, whose indexes lead to the rest.
A worker that writes after that finds its run gone, and takes the write back (`activities.site`).
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from temporalio.api.common.v1 import WorkflowExecution as RunName
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import WorkflowExecutionStatus

from freewheel.client.link import Link
from freewheel.client.remote import Remote
from freewheel.errors import Refused, SessionNotFound, Unavailable
from freewheel.log import wire
from freewheel.log.values import Record
from freewheel.runs import has_run, is_indexed, owner_of, runs_of, runs_on, unless_missing
from freewheel.store import Store

PATIENCE = 300
"""Seconds. A stock server takes up to a minute to delete a run that has just closed."""
SETTLE_SECONDS = 1.5
"""Long enough for Temporal's list to catch up, and for other processes' followers to notice."""
AT_ONCE = 8

T = TypeVar("T")


class Erasure(Record):
    sessions: list[str] = []
    """The ids of those that are erased, with their subagents'."""
    forks: list[str] = []
    """Forks of them that remain, each with its own copy of the conversation."""


class Eraser:
    """For one session, or else for all of one owner's."""

    def __init__(self, remote: Remote, store: Store, session_id: str | None, owner: str | None) -> None:
        self._remote, self._temporal, self._store = remote, remote.temporal, store
        self._session_id, self._owner = session_id, owner
        self._runs: dict[str, set[str]] = {}
        """By session, each before its subagents."""

    async def plan(self) -> Erasure:
        await self._survey(await self._roots(), stop=False)
        return await self._summary()

    async def erase(self) -> Erasure:
        deadline = time.monotonic() + PATIENCE
        left = await self._roots()
        while left:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"After {PATIENCE} s, {len(left)} of the sessions still aren't gone, among them {left[0]}. "
                    "See that nothing is sending to them, and run the erasure again: it carries on from here."
                )
            await self._survey(left, stop=True)
            await asyncio.sleep(SETTLE_SECONDS)
            children_first = list(reversed(self._runs))
            for session_id in children_first:
                await self._delete_runs(session_id)
            if await self._deleted_by(deadline):
                for session_id in children_first:
                    await self._store.session(session_id).erase()
                await asyncio.sleep(SETTLE_SECONDS)
            left = [each for each, there in (await _each(self._exists, self._runs)).items() if there]
            left += await self._owned() if self._owner is not None else []
        return await self._summary()

    async def _roots(self) -> list[str]:
        if (session_id := self._session_id) is None:
            return await self._owned()
        info = await Link(self._remote, session_id, None).info()  # Raises if the id is another agent's.
        if info and info.parent and await self._exists(info.parent):
            raise Refused(
                "conflict",
                f"{session_id} is a subagent's session, and its parent has a copy. Erase {info.parent}.",
            )
        if not await self._exists(session_id):
            raise SessionNotFound(f"There is no session {session_id} in Temporal or in the store.")
        return [session_id]

    async def _owned(self) -> list[str]:
        """The store knows every session that a worker has opened, and Temporal's list knows the rest."""
        assert self._owner is not None
        queue, found = self._remote.task_queue, []
        for session_id in await self._store.sessions_of(self._owner):
            manifest = await self._store.session(session_id).manifest()
            if manifest and manifest.task_queue == queue:
                found.append(session_id)
        query = runs_on(queue)
        if await is_indexed(self._temporal):
            name = wire.OWNER_KEY.name
            query += f" AND ({name} IS NULL OR {name} = '{await self._store.owner_key(self._owner)}')"
        async for run in self._temporal.list_workflows(query):
            owner = None if run.id in found else await owner_of(self._temporal, run)
            # Whoever starts a workflow can name any owner. The manifest has the last word.
            if owner and owner.id == self._owner and not await self._store.session(run.id).manifest():
                found.append(run.id)
        return found

    async def _survey(self, session_ids: list[str], *, stop: bool) -> None:
        """Note each run of these sessions and of all that come of them."""

        async def visit(session_id: str) -> list[str]:
            files, runs = self._store.session(session_id), self._runs.setdefault(session_id, set())
            latest = await self._latest_run(session_id, stop=stop)
            unread = {*latest, *await files.histories(), *await self._listed(session_id)}
            offspring = await self._store.children_of(session_id)
            offspring += await self._store.forks_of(session_id) if self._owner is not None else []
            read: set[str] = set()
            # The list lags, and the store hasn't heard of a child that no worker has opened. Histories have both.
            while unread := unread - read - {""}:
                read.add(run_id := unread.pop())
                with unless_missing():
                    run = self._temporal.get_workflow_handle(session_id, run_id=run_id)
                    async for event in run.fetch_history_events():
                        unread.add(
                            event.workflow_execution_started_event_attributes.continued_execution_run_id
                        )
                        child = event.start_child_workflow_execution_initiated_event_attributes.workflow_id
                        offspring += [child] if child else []
            runs.update(read)
            return offspring

        seen: set[str] = set()
        while session_ids := [each for each in dict.fromkeys(session_ids) if each not in seen]:
            seen.update(session_ids)
            session_ids = [each for found in (await _each(visit, session_ids)).values() for each in found]

    async def _latest_run(self, session_id: str, *, stop: bool = False) -> list[str]:
        handle = self._temporal.get_workflow_handle(session_id)
        with unless_missing():
            found = await handle.describe()
            if found.workflow_type == wire.WORKFLOW:
                if stop and found.status == WorkflowExecutionStatus.RUNNING:
                    with unless_missing():
                        await handle.terminate(reason="It is being erased.")
                    found = await handle.describe()  # It may have rolled over meanwhile.
                return [found.run_id]
        return []

    async def _listed(self, session_id: str) -> list[str]:
        return [run.run_id async for run in self._temporal.list_workflows(runs_of(session_id))]

    async def _delete_runs(self, session_id: str) -> None:
        for run_id in self._runs[session_id]:
            request = DeleteWorkflowExecutionRequest(
                namespace=self._temporal.namespace,
                workflow_execution=RunName(workflow_id=session_id, run_id=run_id),
            )
            with unless_missing():
                await self._temporal.workflow_service.delete_workflow_execution(request, retry=True)

    async def _deleted_by(self, deadline: float) -> bool:
        for session_id, runs in self._runs.items():
            for run_id in runs:
                while await has_run(self._temporal, session_id, run_id):
                    if time.monotonic() > deadline:
                        return False
                    await asyncio.sleep(0.25)
        return True

    async def _exists(self, session_id: str) -> bool:
        return bool(
            not await self._store.session(session_id).is_empty()
            or await self._store.children_of(session_id)
            or await self._latest_run(session_id)
            or await self._listed(session_id)
        )

    async def _summary(self) -> Erasure:
        forks: list[str] = []
        origins = list(self._runs)
        while origins:
            found = (await _each(self._store.forks_of, origins)).values()
            origins = [
                fork for each in found for fork in each if fork not in self._runs and fork not in forks
            ]
            forks += origins
        return Erasure(sessions=list(self._runs), forks=forks)


async def _each(work: Callable[[str], Awaitable[T]], session_ids: Iterable[str]) -> dict[str, T]:
    ids, results = list(session_ids), list[T]()
    for start in range(0, len(ids), AT_ONCE):
        results += await asyncio.gather(*map(work, ids[start : start + AT_ONCE]))
    return dict(zip(ids, results, strict=True))
