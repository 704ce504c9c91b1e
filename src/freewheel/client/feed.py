"""Following a session. One long poll of its history serves all of a process's followers, and none of them writes."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from temporalio.api.enums.v1 import EventType
from temporalio.service import RPCError

from freewheel.client.link import Link
from freewheel.errors import FreewheelError, SessionNotFound, Unavailable
from freewheel.log.book import Committed
from freewheel.log.events import Event
from freewheel.reader import BEYOND, read_page

KEPT_EVENTS = 256
"""A follower that falls further behind reads the log for itself, and holds nobody up."""
LINGER_SECONDS = 20
"""A poll starts by reading the run's whole history, so it is kept for a follower that comes straight back."""
RETRY_SECONDS = 1


class Feed:
    def __init__(self, link: Link) -> None:
        self.followers = 0
        self.recent: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self.head: int | None = None
        self.trouble: FreewheelError | None = None
        """Why the last look at the log failed."""
        self._link = link
        self._committed = Committed()
        self._stale = asyncio.Event()
        self._moved = asyncio.Event()
        self._started = asyncio.Event()
        self.tasks = [asyncio.create_task(self._poll()), asyncio.create_task(self._refresh())]

    def nudge(self) -> None:
        """This process may just have started the workflow."""
        self._started.set()

    async def follow(self, after: int, *, patient: bool) -> AsyncGenerator[list[Event], None]:
        """For ever. Unless it is `patient`, it raises when no worker answers."""
        while True:
            moved = self._moved
            if self.head is not None and after < self.head:
                behind = self.head - after
                if behind <= len(self.recent):
                    after = self.head
                    yield list(islice(self.recent, len(self.recent) - behind, None))
                    continue
                try:
                    async for page in self._link.read(after, self.head):
                        yield page
                        after = page[-1].seq
                except Unavailable:
                    if not patient:
                        raise
                if after < self.head - len(self.recent):
                    await asyncio.sleep(RETRY_SECONDS)
                continue
            await moved.wait()
            if self.trouble and not (patient and isinstance(self.trouble, Unavailable)):
                raise self.trouble

    async def _poll(self) -> None:
        while True:
            self._started.clear()
            last, run = None, ""
            with suppress(RPCError):
                history = self._link.handle.fetch_history_events(wait_new_event=True)
                while history.current_page is None or history.next_page_token:
                    await history.fetch_next_page()
                    for event in history.current_page or ():
                        last = event.event_type
                        if last == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
                            run = event.workflow_execution_started_event_attributes.original_execution_run_id
                            self._stale.set()
                        elif last == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
                            # The log moves only then.
                            task = event.workflow_task_completed_event_attributes.started_event_id
                            self._committed = Committed(run, task)
                            self._stale.set()
            if last is None:
                self._stale.set()  # The store may have what Temporal hasn't.
            if last != EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW:
                # It hasn't started, it has closed and may be reopened, or the server is away.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._started.wait(), RETRY_SECONDS)

    async def _refresh(self) -> None:
        while True:
            await self._stale.wait()
            self._stale.clear()
            try:
                await self._catch_up()
                self.trouble = None
            except FreewheelError as error:
                self.trouble = error
                if isinstance(error, SessionNotFound):
                    # It was erased, and whoever takes its id next must get nothing of it.
                    self.head = None
                    self.recent.clear()
            moved, self._moved = self._moved, asyncio.Event()
            moved.set()
            if self.trouble:
                await asyncio.sleep(RETRY_SECONDS)
                self._stale.set()

    async def _catch_up(self) -> None:
        try:
            after = BEYOND if self.head is None else self.head
            latest = await read_page(self._link.query, after, committed=self._committed)
        except SessionNotFound:
            self.head, until = self.head or 0, None
        else:
            self.recent.extend(latest.events)
            self.head = latest.head if self.head is None else self.head + len(latest.events)
            until = latest.head
        async for page in self._link.read(self.head, until):
            self.recent.extend(page)
            self.head = page[-1].seq


class Feeds:
    def __init__(self) -> None:
        self._feeds: dict[str, Feed] = {}
        self._expiries: dict[str, asyncio.TimerHandle] = {}

    @contextmanager
    def open(self, link: Link) -> Iterator[Feed]:
        if expiry := self._expiries.pop(link.id, None):
            expiry.cancel()
        feed = self._feeds[link.id] = self._feeds.get(link.id) or Feed(link)
        feed.followers += 1
        try:
            yield feed
        finally:
            feed.followers -= 1
            if not feed.followers and self._feeds.get(link.id) is feed:
                self._expiries[link.id] = asyncio.get_running_loop().call_later(
                    LINGER_SECONDS, self.drop, link.id
                )

    def has(self, session_id: str) -> bool:
        return session_id in self._feeds

    def nudge(self, session_id: str) -> None:
        if feed := self._feeds.get(session_id):
            feed.nudge()

    def drop(self, session_id: str) -> list[asyncio.Task[None]]:
        if expiry := self._expiries.pop(session_id, None):
            expiry.cancel()
        tasks = feed.tasks if (feed := self._feeds.pop(session_id, None)) else []
        for task in tasks:
            task.cancel()
        return tasks

    async def close(self) -> None:
        tasks = [task for session_id in list(self._feeds) for task in self.drop(session_id)]
        await asyncio.gather(*tasks, return_exceptions=True)
