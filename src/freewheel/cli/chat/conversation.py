"""What each line that is typed into the chat does."""

import asyncio
import secrets
import shlex
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from freewheel.cli.chat.screen import Screen
from freewheel.cli.chat.view import View
from freewheel.cli.options import Who
from freewheel.cli.reach import check_access, info_of
from freewheel.client import Client
from freewheel.client.rest import come_to_rest
from freewheel.errors import FreewheelError, SessionNotFound
from freewheel.log.calls import Call
from freewheel.log.inputs import GENERATED
from freewheel.log.timeline import Item, Notice
from freewheel.log.values import Caller, Request
from freewheel.terminal import brief, hang, line

HELP = {
    "/approve [ID]": "Approve a request. ID may be left out when only one is open.",
    "/deny [ID] [NOTE]": "Deny a request.",
    "/answer [ID] TEXT": "Answer a question, in words or by a choice's number.",
    "/retry": "Try the last turn again, if it failed or was stopped.",
    "/attach FILE": "Send an image or a PDF with the next message.",
    "/state": "Show the session's state.",
    "/new": "Start a new session.",
    "/help": "Show this. To send a message that starts with /, type //.",
    "/quit": "Leave, as does Ctrl-D. Ctrl-C stops the turn, and Alt-Enter adds a line.",
}
DEV_HELP = {"/staff ACTION": "Act as staff: approve [ID], deny [ID] [NOTE], reply TEXT or hand-back."}
PARTING_SECONDS = 0.3
"""Time for an approval that was typed just before leaving to arrive."""


@dataclass(frozen=True)
class Dev:
    """What the chat has only under `freewheel dev`."""

    log: Path
    crashes: Mapping[tuple[str, str], str]
    """What tools have raised, by session and call."""
    remember: Callable[[str], None]
    """Told of each session that is opened."""
    owner: Caller
    """Of a new session, unless the options name one."""


class Conversation:
    view: View

    def __init__(self, client: Client, screen: Screen, caller: Caller | None, dev: Dev | None = None) -> None:
        self.finished = asyncio.Event()
        self.troubled = False
        """Whether anything was refused, or a turn failed."""
        self.attachments: list[Path] = []
        self._client, self._screen, self._caller, self._dev = client, screen, caller, dev
        self._waits: set[asyncio.Task[None]] = set()
        self._begun = False

    @property
    def busy(self) -> bool:
        return bool(self._waits) or self.view.timeline.turn_started is not None

    async def open(self, session_id: str | None) -> None:
        """With no id, a new session. It begins with its first message."""
        session = self._client.session(f"chat-{secrets.token_hex(4)}" if session_id is None else session_id)
        info = await info_of(session) if session_id else None
        if info:
            check_access(session.id, info.owner, self._caller)
        else:
            session = self._client.session(
                session.id, owner=self._caller or (self._dev.owner if self._dev else None)
            )
        self.view, self._begun = View(self._client, session, self._screen, self._hints), info is not None
        await self._screen.show(line(f"{'Resumed' if info else 'New'} session {session.id}", style="dim"))
        if info:
            await self.view.show_tail()
        self.view.follow(self._lost)
        if self._dev:
            self._dev.remember(session.id)

    async def close(self) -> None:
        if self._waits:
            await asyncio.wait(self._waits, timeout=PARTING_SECONDS)
        for task in self._waits:
            task.cancel()
        await asyncio.gather(*self._waits, return_exceptions=True)
        await self.view.close()

    async def take(self, typed: str) -> None:
        """Act on a line, without waiting for the turn that it starts."""
        text = typed.strip()
        if not text and not self.attachments:
            return
        await self._screen.show("", hang("> ", line(text, style="bold"), "bold"))
        if text.startswith("/") and not text.startswith("//"):
            await self._guarded(self._command(*_first_word(text)))
        else:
            await self._guarded(self._send(text.removeprefix("/")))

    async def settle(self) -> None:
        """Wait for the running turn and those that the lines so far have started, until they are on screen."""
        if self.view.timeline.turn_started and not self.finished.is_set():
            self._start(come_to_rest(self.view.session))
        while self._waits:
            await asyncio.wait(self._waits)
        self.troubled |= self.view.failed

    def cancel_turn(self) -> None:
        self._start(self.view.session.cancel_turn(caller=self._caller))

    async def complain(self, text: str) -> None:
        self.troubled = True
        await self._screen.show(hang("  ! ", line(text, style="red"), "red"))

    async def _command(self, name: str, rest: str) -> None:
        session = self.view.session
        known = HELP | (DEV_HELP if self._dev else {})
        match name.lower():
            case "/approve" | "/deny" | "/answer":
                self._decide(name.lower()[1:], rest, self._caller)
            case "/staff" if self._dev:
                await self._as_staff(*_first_word(rest))
            case "/retry":
                self._start(session.retry(caller=self._caller))
            case "/attach":
                self.attachments.append(_attachment(rest))
                await self._say(f"{self.attachments[-1].name} goes with your next message.")
            case "/state":
                state = await session.state() if self._begun or await info_of(session) else {}
                await self._say(
                    to_json(state, indent=2).decode() if state else "No slot has been written yet."
                )
            case "/new":
                await self.close()
                await self.open(None)
            case "/help":
                await self._say("\n".join(f"{usage:<18} {what}" for usage, what in known.items()))
            case "/quit" | "/exit":
                self.finished.set()
            case _:
                close = get_close_matches(name, [usage.split()[0] for usage in known], n=1)
                way = (
                    f"Did you mean {close[0]}?"
                    if close
                    else "/help lists them, and // starts a message with /."
                )
                raise FreewheelError(f"There is no command {name}. {way}")

    async def _send(self, text: str) -> None:
        view, message_id = self.view, GENERATED + secrets.token_urlsafe(12)
        files, self.attachments = self.attachments, []
        view.echoed.add(message_id)
        await view.session.send(text, id=message_id, caller=self._caller, attachments=files)
        self._begun = True
        self._start(view.session.wait(message_id))

    def _decide(self, action: str, rest: str, caller: Caller | None) -> None:
        view = self.view
        request_id, text = _first_word(rest)
        if not request_id.startswith("req_"):
            request_id, text = self._only_request(action), rest
        if action == "deny":
            return self._start(view.session.deny(request_id, note=text, caller=caller))
        if action == "approve":
            if text:
                raise FreewheelError(f"/approve takes only a request's id, such as {request_id}.")
            return self._start(view.session.approve(request_id, caller=caller))
        request = view.timeline.requests.get(request_id)
        numbered = {
            str(number): choice for number, choice in enumerate(request.choices if request else [], 1)
        }
        chosen = text if text in numbered.values() else numbered.get(text, text)
        self._start(view.session.answer(request_id, chosen, caller=caller))

    def _only_request(self, action: str) -> str:
        kind = {"approve": "approval", "answer": "question"}.get(action)
        # Never one that the user has yet to see.
        requests = self.view.timeline.requests.values()
        ids = [each.id for each in requests if each.id in self.view.carded and kind in (None, each.kind)]
        if not ids:
            raise FreewheelError(f"No {kind or 'request'} is open.")
        if len(ids) > 1:
            raise FreewheelError(f"Say which one to {action}: {', '.join(ids)}.")
        return ids[0]

    async def _as_staff(self, action: str, rest: str) -> None:
        staff = Who().caller(role="staff")
        match action:
            case "approve" | "deny":
                self._decide(action, rest, staff)
            case "reply":
                # Waited for, so that a hand-back on the next line can't overtake it.
                await self.view.session.reply(rest, caller=staff)
                await self.view.catch_up()
            case "hand-back":
                await self.view.session.hand_back(caller=staff)
                self._start(come_to_rest(self.view.session))
            case _:
                raise FreewheelError(DEV_HELP["/staff ACTION"])

    def _hints(self, about: Request | Item) -> list[str]:
        is_staff = self._caller is not None and self._caller.is_staff
        match about:
            case Request(kind="question"):
                return [f"/answer {about.id} {'NUMBER' if about.choices else 'TEXT'}"]
            case Request(who="staff") if not is_staff and self._dev:
                return [f"As staff: /staff approve {about.id}  or  /staff deny {about.id} [NOTE]"]
            case Request() if about.who != "staff" or is_staff:
                return [f"/approve {about.id}  or  /deny {about.id} [NOTE]"]
            case Call(status="output-error") if self._dev:
                if crash := self._dev.crashes.get((self.view.session.id, about.id)):
                    return [brief(crash, 500), f"The traceback is in {self._dev.log}, under {about.id}"]
            case Notice(type="turn.ended", alarming=True):
                return ["/retry tries again."]
            case Notice(type="session.ended"):
                return ["/new starts another."]
            case Notice(type="takeover.started") if self._dev:
                return ["The model is silent. As staff: /staff reply TEXT  or  /staff hand-back"]
        return []

    def _start(self, action: Coroutine[Any, Any, object]) -> None:
        """The prompt stays free meanwhile, so that a message can join the turn."""
        view = self.view

        async def run() -> None:
            view.follow(self._lost)
            await action
            await view.catch_up()

        self._spawn(self._guarded(run()))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._waits.add(task)
        task.add_done_callback(self._waits.discard)
        task.add_done_callback(lambda _: self._screen.refresh())

    def _lost(self, error: BaseException) -> None:
        if isinstance(error, BrokenPipeError):
            self.finished.set()
        else:
            self._spawn(self.complain(f"The session can't be followed: {error}"))

    async def _guarded(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except SessionNotFound:
            await self.complain("The session hasn't begun. Send a message first.")
        except FreewheelError as error:
            await self.complain(str(error))

    async def _say(self, text: str) -> None:
        await self._screen.show(hang("  ", line(text)))


def _first_word(text: str) -> tuple[str, str]:
    first, rest, *_ = [*text.split(maxsplit=1), "", ""]
    return first, rest


def _attachment(typed: str) -> Path:
    """A path as it was typed, or as a terminal quotes one that is dropped on it."""
    try:
        path = Path(typed).expanduser()
        if not path.is_file() and len(words := shlex.split(typed)) == 1:
            path = Path(words[0]).expanduser()
        if path.is_file():
            return path
    except (ValueError, OSError, RuntimeError):
        pass
    raise FreewheelError(f"There is no file {typed!r}. Write /attach and the path of an image or a PDF.")
