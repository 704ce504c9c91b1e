"""Reading a session: its log, its state, and what came of an input."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pydantic_core import to_json

from freewheel.client.feed import Feeds
from freewheel.client.link import Link
from freewheel.client.listing import SessionInfo
from freewheel.errors import Refused
from freewheel.live import Live
from freewheel.log import wire
from freewheel.log.answer import Answer, Listener, Turn
from freewheel.log.events import Event
from freewheel.log.standing import Standing
from freewheel.log.values import Blob, Delta, Stored

if TYPE_CHECKING:
    from freewheel.authoring.state import Slot

T = TypeVar("T")
UNHEARD_SECONDS = 2 * wire.TASK_SECONDS
MAX_DELTAS = 4096
"""For a viewer that has stopped reading. The oldest are dropped, and the next repeat mends the gap."""


class Reader:
    def __init__(self, link: Link, feeds: Feeds, live: Live) -> None:
        self.id = link.id
        self._link, self._feeds, self._live = link, feeds, live

    async def info(self) -> SessionInfo:
        """Its owner, and what it waits for. This needs no worker."""
        return await self._link.require()

    async def standing(self) -> Standing:
        """All that is open in it: requests, timers, the running turn, who holds it."""
        if await self._is_archived():
            return await (await self._link.files()).standing()
        return Standing.model_validate_json(await self._link.query("_standing"))

    async def head(self) -> int:
        """The `seq` of its last event, found without reading the log."""
        if await self._is_archived():
            return await (await self._link.files()).head()
        return await self._link.head()

    @overload
    async def state(self) -> dict[str, Any]: ...

    @overload
    async def state(self, slot: "Slot[T]") -> T: ...

    async def state(self, slot: "Slot[Any] | None" = None) -> Any:
        """Every slot that has been written, as JSON; or one slot, typed."""
        slots = (await self.standing()).slots
        if slot is None:
            return {name: await self.value(stored) for name, stored in slots.items()}
        stored = slots.get(slot.name)
        return slot.parse(await self.value(stored), stored.version) if stored else slot.initial()

    async def value(self, stored: Stored) -> Any:
        """A value from an event, fetched from the store if it is there."""
        return await (await self._link.files()).get_value(stored) if stored.blob else stored.value

    async def blob(self, blob: Blob) -> bytes:
        return await (await self._link.files()).get_blob(blob)

    async def events(self, after: int = 0, *, follow: bool = False) -> AsyncGenerator[Event, None]:
        """The log. With `follow`, it goes on until the session ends, through crashes and roll-overs."""
        async with aclosing(self._follow(after) if follow else self._pages(after)) as pages:
            async for page in pages:
                for event in page:
                    yield event

    async def stream(self, after: int = 0) -> AsyncGenerator[Event | Delta, None]:
        """Like `events(follow=True)`, with the text of the step in flight as it is written."""
        deltas: deque[Delta] = deque(maxlen=MAX_DELTAS)
        woken = asyncio.Event()

        def hear(delta: Delta) -> None:
            deltas.append(delta)
            woken.set()

        async with self._live.subscribe(self.id, hear), aclosing(self._follow(after)) as pages:
            while True:
                page = asyncio.ensure_future(anext(pages, None))
                page.add_done_callback(lambda _: woken.set())
                try:
                    while not page.done():
                        # A delta can outrun the event that starts its step.
                        while deltas and deltas[0].step <= after:
                            yield deltas.popleft()
                        woken.clear()
                        if not page.done():
                            await woken.wait()
                finally:
                    page.cancel()
                    await asyncio.gather(page, return_exceptions=True)
                for event in page.result() or ():
                    if event.type in ("step.completed", "step.failed", "turn.ended"):
                        while deltas and deltas[0].step < event.seq:
                            yield deltas.popleft()
                    yield event
                    after = event.seq
                if page.result() is None:
                    return

    async def wait(self, input_id: str) -> Turn:
        """The turn that answers an input that `send` or `notify` has delivered. Raises `Refused` if it was refused."""
        answer = None
        # Following takes a query after each workflow task, unless this process makes them anyway.
        if self._link.remote.trusts(self.id) and not self._feeds.has(self.id):
            answer = await self._link.update(wire.WAIT, wire.pack(to_json({"id": input_id})), running=True)
        return await self._turn(input_id, answer)

    async def _answer(self, input_id: str) -> Answer:
        place = wire.Place.model_validate_json(await self._link.query("_place", input_id))
        after, since = (place.after, place.since) if place.after is not None else await self._search(input_id)
        listener = Listener(input_id, since)
        # An input that is nowhere in the log may be in a workflow task that has yet to be committed.
        with suppress(TimeoutError), self._feeds.open(self._link) as feed:
            async with (
                asyncio.timeout(None if since else UNHEARD_SECONDS) as patience,
                aclosing(feed.follow(after, patient=False)) as pages,
            ):
                async for page in pages:
                    for event in page:
                        listener.hear(event)
                    if listener.answer:
                        return listener.answer
                    if listener.heard:
                        patience.reschedule(None)
        raise Refused("not_found", f"The session {self.id} has had no input with the id {input_id!r}.")

    async def _search(self, input_id: str) -> tuple[int, int]:
        """The place of an input from an earlier run, and its event, or 0. It is most likely to be recent."""
        head, span = (await self.standing()).seq, 2000
        while True:
            after = turn_start = max(head - span, 0)
            known, otherwise = after == 0, (head, 0)
            async for page in self._link.read(after, head):
                for event in page:
                    if event.type == "turn.started":
                        turn_start, known = event.seq - 1, True
                    if event.input_id != input_id:
                        continue
                    if event.type == "input.rejected":
                        otherwise = event.seq - 1, event.seq
                    elif known or event.turn is None:
                        return turn_start if event.turn else event.seq - 1, event.seq
            if after == 0:
                return otherwise
            span *= 4

    async def _turn(self, input_id: str, answer: Answer | None) -> Turn:
        """`answer` is the workflow's, if it was asked. Failing that, the log tells."""
        if answer is None or answer.pending:
            answer = await self._answer(input_id)
        if answer.refusal:
            raise Refused(*answer.refusal)
        turn = answer.turn or Turn(status="completed")
        for call in turn.calls:
            if call.blob:
                call.output = await self.value(Stored(blob=call.blob))
        return turn

    async def _is_archived(self) -> bool:
        """Whether the store has all of it, so that no worker is needed. Raises if there is no such session."""
        info = await self._link.require()
        return not info.running and (info.ended or info.run_id is None)

    async def _pages(self, after: int) -> AsyncGenerator[list[Event], None]:
        async for page in (
            self._link.archived(after, None) if await self._is_archived() else self._link.read(after)
        ):
            yield page

    async def _follow(self, after: int) -> AsyncGenerator[list[Event], None]:
        info = await self._link.info()
        if info and info.ended:
            async for page in self._pages(after):
                yield page
            return
        ended = False
        with self._feeds.open(self._link) as feed:
            async with aclosing(feed.follow(after, patient=True)) as pages:
                async for page in pages:
                    yield page
                    for event in page:
                        ended = event.type == "session.ended" or (ended and event.type not in _REVIVALS)
                    if ended and page[-1].seq >= (feed.head or 0):
                        return


_REVIVALS = ("session.reopened", "session.forked")
