"""One session on screen: what is settled is printed once, and what is under way is drawn live."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from datetime import UTC, datetime

from rich.console import RenderableType

from freewheel.cli.chat.screen import Screen
from freewheel.cli.nesting import draw_nested, read_timeline
from freewheel.client import Client, Session
from freewheel.log import events as e
from freewheel.log.calls import Call
from freewheel.log.timeline import Item, Notice, Said, Timeline
from freewheel.log.values import Delta, Request
from freewheel.terminal import draw, draw_call, draw_request, hang, line, markdown

TAIL_EVENTS = 200
TAIL_MESSAGES = 3
DRAFT_CHARACTERS = 8000
"""The end of a draft that is drawn. It is more than a screen holds."""


class View:
    """`hints` gives the lines that say what to do about a request or an item."""

    def __init__(
        self, client: Client, session: Session, screen: Screen, hints: Callable[[Request | Item], list[str]]
    ) -> None:
        self.session = session
        self.timeline = Timeline()
        self.carded: set[str] = set()
        """The requests that the user has been shown."""
        self.echoed: set[str] = set()
        """The ids of messages that were printed as they were typed, and that the log has yet to show."""
        self.failed = False
        """Whether a turn has failed in view."""
        self._client, self._screen, self._hints = client, screen, hints
        self._children: dict[str, tuple[Timeline, asyncio.Task[None]]] = {}
        self._follower: asyncio.Task[None] | None = None
        self._moved = asyncio.Event()
        self._printed = 0

    async def show_tail(self) -> None:
        standing = await self.session.standing()
        timeline = self.timeline
        timeline.requests = dict(standing.requests)
        timeline.turn_started = datetime.now(UTC) if standing.turn else None
        items = (await read_timeline(self.session, max(standing.seq - TAIL_EVENTS, 0), timeline)).items
        starts = [at for at, item in enumerate(items) if isinstance(item, Said) and item.role == "user"]
        start = starts[-TAIL_MESSAGES] if len(starts) > TAIL_MESSAGES else 0
        if start or standing.seq > TAIL_EVENTS:
            await self._screen.show(
                line(f"… `freewheel sessions show {self.session.id}` has the rest", style="dim")
            )
        for item in items[start:]:
            await self._print(item, hinted=item is items[-1])
        await self._print_cards()
        self._printed = timeline.seq

    def follow(self, on_error: Callable[[BaseException], None]) -> None:
        """Start printing what happens, unless that is under way. It stops when the session ends."""
        if self._follower is None or self._follower.done():

            def finished(task: asyncio.Task[None]) -> None:
                self._moved.set()
                if not task.cancelled() and (error := task.exception()):
                    on_error(error)

            self._follower = asyncio.create_task(self._follow())
            self._follower.add_done_callback(finished)

    async def catch_up(self) -> None:
        """Return once all that has happened so far is printed."""
        head = (await self.session.standing()).seq
        while self._printed < head and self._follower and not self._follower.done():
            self._moved.clear()
            await self._moved.wait()

    async def close(self) -> None:
        tasks = [*filter(None, [self._follower]), *(task for _, task in self._children.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def under_way(self) -> list[RenderableType]:
        """The calls that are running, and the reply so far."""
        drawn: list[RenderableType] = []
        for call in self.timeline.calls.values():
            if call.status == "input-available":
                latest = (
                    list(self._children[call.id][0].calls.values())[-1:] if call.id in self._children else []
                )
                drawn.append(draw_call(call, *map(draw_call, latest)))
        for _, draft in sorted(self.timeline.drafts.items()):
            if draft.kind == "tool_input":
                drawn.append(draw_call(Call(id="", name=draft.tool or "", input=draft.text)))
            elif draft.text.strip():
                drawn.append(hang("● ", markdown(draft.text[-DRAFT_CHARACTERS:]), "green"))
        return drawn

    async def _follow(self) -> None:
        async with aclosing(self.session.stream(self.timeline.seq)) as stream:
            async for news in stream:
                if isinstance(news, Delta):
                    self.timeline.add(news)
                else:
                    await self._hear(news)
                    self._printed = news.seq
                    self._moved.set()
                self._screen.refresh()

    async def _hear(self, event: e.Event) -> None:
        changed = self.timeline.apply(event)
        if event.input_id in self.echoed and isinstance(event, e.MessageReceived | e.InputRejected):
            self.echoed.discard(event.input_id)
            return
        if isinstance(event, e.CallDelegated) and event.call_id not in self._children:
            child = Timeline()
            self._children[event.call_id] = child, asyncio.create_task(self._follow_child(event.child, child))
        for item in changed:
            if not isinstance(item, Call) or isinstance(event, e.CallFinished | e.RequestOpened):
                await self._print(item, hinted=True)
        if isinstance(event, e.CallFinished) and event.call_id in self._children:
            self._children.pop(event.call_id)[1].cancel()
        # A card follows the words that lead up to it, unless a subagent may keep the turn going for long.
        if self.timeline.turn_started is None or self._children:
            await self._print_cards()
        if isinstance(event, e.TurnEnded):
            self.failed |= event.status == "failed"
            self.timeline.items.clear()
            self.timeline.calls = {id: call for id, call in self.timeline.calls.items() if not call.done}

    async def _follow_child(self, session_id: str, timeline: Timeline) -> None:
        async with aclosing(self._client.session(session_id).events(follow=True)) as events:
            async for event in events:
                timeline.apply(event)

    async def _print(self, item: Item, *, hinted: bool) -> None:
        match item:
            # Whoever sent a refused input is told directly, and the chat is the customer's side.
            case Notice(type="input.rejected") | Said(role="note") | Call(status="input-available"):
                return
            case Said(role="user"):
                await self._screen.show("", draw(item) or "")
            case _ if drawn := await draw_nested(self._client, item):
                hints = self._hints(item) if hinted else []
                await self._screen.show(drawn, *(hang("    ", line(hint, style="dim")) for hint in hints))

    async def _print_cards(self) -> None:
        for request in list(self.timeline.requests.values()):
            if request.id not in self.carded:
                self.carded.add(request.id)
                await self._screen.show(draw_request(request, *self._hints(request)))
