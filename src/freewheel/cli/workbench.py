"""All that `freewheel dev` runs beside the server: the worker, its reloads, the web console and the chat."""

import asyncio
import hashlib
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Self

import structlog

from freewheel import logs
from freewheel.authoring import load_agent
from freewheel.cli.chat.conversation import Conversation, Dev
from freewheel.cli.chat.screen import Screen
from freewheel.cli.crashes import noting_crashes
from freewheel.cli.process import collect_from_now_on
from freewheel.cli.reach import info_of
from freewheel.cli.watching import saves
from freewheel.client import Client
from freewheel.connection import connect
from freewheel.embedded import Server
from freewheel.embedded.record import verified_process
from freewheel.embedded.sharing import anyone_in, embedded_server, seat_in
from freewheel.errors import FreewheelError
from freewheel.log.values import Caller
from freewheel.offline import offline_model
from freewheel.settings import DATA_DIR, Settings
from freewheel.terminal import hang, line
from freewheel.web.dev import serve_dev
from freewheel.worker import FreewheelPlugin, run_worker

LOG = DATA_DIR / "dev.log"
GRACE = timedelta(milliseconds=200)
"""A call that leaving cuts short is taken up again at the next start, as after a crash."""
REVIVE_SECONDS = 1

log = structlog.get_logger("freewheel.dev")


class Workbench:
    def __init__(self, agent: Path, settings: Settings, screen: Screen) -> None:
        self._agent, self._settings, self._screen = agent, settings, screen

    def __enter__(self) -> Self:
        """Load the agent, which needs no server."""
        logs.configure(self._settings.log_level, self._settings.log_format, LOG, messages=True)
        logging.getLogger("uvicorn").setLevel(logging.WARNING)
        definition = load_agent(self._agent)
        with ExitStack() as stack:
            stack.enter_context(_sole_agent(self._settings.task_queue, definition.directory))
            self._crashes = stack.enter_context(noting_crashes(definition.package))
            self._offline = stack.enter_context(offline_model(definition))
            self._plugin = FreewheelPlugin(definition, settings=self._settings, providers=self._offline)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def run(
        self, server: Server | None, port: int, *, session: str | None, new: bool, you: Caller, named: bool
    ) -> int:
        """`named` is whether the options said who you are. If not, you are the owner of whatever session is open."""
        temporal = await connect(self._settings, server.address if server else None)
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(temporal, self._settings))
            await stack.enter_async_context(
                run_worker(self._plugin, temporal, graceful_shutdown_timeout=GRACE)
            )
            # An event, since the watcher's thread would notice a cancellation only seconds later.
            leaving = asyncio.Event()
            stack.push_async_callback(asyncio.wait, [asyncio.create_task(self._reload_on_save(leaving))])
            stack.callback(leaving.set)
            if server:
                reviving = asyncio.create_task(self._revive(server))
                stack.push_async_callback(asyncio.wait, [reviving])
                stack.callback(reviving.cancel)
            ui = server.ui_url if server else None
            console = await stack.enter_async_context(
                serve_dev(client, lambda: self._plugin.definition, ui, port)
            )
            await self._greet(client, console, ui)
            collect_from_now_on()
            # It names the session that this caller had last with this agent.
            bookmark = (
                DATA_DIR / "chats" / _file_name(self._settings.task_queue, self._agent.resolve(), you.id)
            )
            if session is None and not new:
                session = await _resumable(client, bookmark)
            dev = Dev(LOG, self._crashes, lambda session_id: _mark(bookmark, session_id), you)
            conversation = Conversation(client, self._screen, you if named else None, dev)
            await conversation.open(session)
            stack.push_async_callback(conversation.close)
            return await self._screen.run(conversation)

    async def _greet(self, client: Client, console: str, ui: str | None) -> None:
        definition = self._plugin.definition
        model = "the offline model" if self._offline else definition.model
        rows = [line((definition.name, "bold"), f" on {model}", (" · /help lists the commands", "dim"))]
        if self._offline:
            rules = definition.package.show(definition.directory / "offline.py")
            rows.append(
                line(f"{self._offline.reason} Until then, the rules in {rules} answer.", style="yellow")
            )
        address = client.temporal.service_client.config.target_host
        places = {
            "Web console": console,
            "Temporal UI" if ui else "Temporal": ui or f"{address}, task queue {self._settings.task_queue}",
            "Log": str(LOG),
        }
        rows += [line((f"{name:<12}", "dim"), place) for name, place in places.items()]
        await self._screen.show(*rows, "")

    async def _revive(self, server: Server) -> None:
        """Start the server again if it dies. At the same address, the worker and the chat reconnect by themselves."""
        address = server.address
        try:
            while server.address == address:
                while verified_process(DATA_DIR, server.pid):
                    await asyncio.sleep(REVIVE_SECONDS)
                # It stays up after this, since `dev` itself is still one of its users.
                async with embedded_server(DATA_DIR, port=server.port) as server:
                    await self._tell(
                        f"The Temporal server stopped, and runs again. Its UI is {server.ui_url}", "green"
                    )
            await self._tell(
                f"Its port, in {address}, was taken meanwhile. Leave, and run this again.", "red"
            )
        except FreewheelError as error:
            await self._tell(str(error), "red")

    async def _reload_on_save(self, leaving: asyncio.Event) -> None:
        directory = self._plugin.definition.directory
        try:
            async for names in saves(directory, leaving):
                try:
                    await self._reload()
                except FreewheelError as error:
                    log.exception("the agent couldn't be reloaded")
                    await self._tell(f"{error}\nThe agent stays as it was until the next save.", "red")
                else:
                    await self._tell(f"Reloaded: {', '.join(names[:5])}{', …' if names[5:] else ''}", "green")
        except OSError as error:
            await self._tell(f"{directory} can't be watched, so saves aren't reloaded: {error}", "red")

    async def _reload(self) -> None:
        definition = load_agent(self._agent)
        try:
            if self._offline:
                self._offline.load(definition)
            await self._plugin.reload(definition)
        finally:
            # Whichever version the worker is left with.
            if self._offline and self._plugin.definition is not definition:
                self._offline.load(self._plugin.definition)

    async def _tell(self, text: str, style: str) -> None:
        await self._screen.show(hang("↻ " if style == "green" else "! ", line(text, style=style), style))


@contextmanager
def _sole_agent(task_queue: str, directory: Path) -> Iterator[None]:
    """Two agents on one task queue would answer each other's sessions. A second copy of the same one is fine."""
    ours = DATA_DIR / "queues" / _file_name(task_queue) / _file_name(directory)
    with seat_in(ours):
        if any(anyone_in(theirs) for theirs in ours.parent.iterdir() if theirs != ours):
            raise FreewheelError(
                f"`freewheel dev` is running another agent here, on the task queue {task_queue}. "
                "Leave that one, or set FREEWHEEL_TASK_QUEUE to another name for this one."
            )
        yield


def _file_name(*parts: object) -> str:
    return hashlib.sha256(ascii([str(part) for part in parts]).encode()).hexdigest()[:16]


async def _resumable(client: Client, bookmark: Path) -> str | None:
    session_id = bookmark.read_text("utf-8") if bookmark.exists() else None
    info = await info_of(client.session(session_id)) if session_id else None
    return info.id if info and not info.ended else None


def _mark(bookmark: Path, session_id: str) -> None:
    bookmark.parent.mkdir(exist_ok=True)
    bookmark.write_text(session_id, "utf-8")
