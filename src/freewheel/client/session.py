"""Acting in a session. Each action takes `caller=`, which is the session's owner if it is left out."""

import asyncio
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python
from temporalio.service import RPCError

from freewheel.client.reading import Reader
from freewheel.errors import Refused
from freewheel.log import inputs as i
from freewheel.log import wire
from freewheel.log.answer import Turn
from freewheel.log.values import INLINE_BYTES, Attachment, Caller, MediaType
from freewheel.observability.tracing import sending

if TYPE_CHECKING:
    from freewheel.authoring.state import Slot

I = TypeVar("I", bound=i.Input)  # noqa: E741

MAX_ATTACHMENT_BYTES = 20 * 1024 * 1024
CLOSE_SECONDS = 10

_SIGNATURES: dict[MediaType, tuple[int, bytes]] = {
    "image/png": (0, b"\x89PNG"),
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/gif": (0, b"GIF8"),
    "image/webp": (8, b"WEBP"),
    "application/pdf": (0, b"%PDF-"),
}


@dataclass(frozen=True)
class File:
    """An attachment that isn't on disk."""

    name: str
    data: bytes


Attachments = Sequence[File | str | os.PathLike[str]]


class Session(Reader):
    async def start(self) -> None:
        """Begin the session, and so fix its owner, with no message. It does nothing if the session has begun."""
        if not await self._link.admit(create=True):
            await self._link.signal(None)

    async def send(
        self,
        text: str,
        *,
        id: str | None = None,
        caller: Caller | None = None,
        attachments: Attachments = (),
        queue: bool = False,
    ) -> str:
        """Deliver a message, and return its id. It is durable on return, even with no worker running.

        A second message with the same `id` is ignored. It joins the running turn, unless `queue` is set.
        """
        return await self._deliver(await self._message(text, id, caller, attachments, queue))

    async def ask(
        self,
        text: str,
        *,
        id: str | None = None,
        caller: Caller | None = None,
        attachments: Attachments = (),
        queue: bool = False,
    ) -> Turn:
        """Send a message, and return when the turn that answers it ends or waits for a person."""
        return await self._perform(await self._message(text, id, caller, attachments, queue), create=True)

    async def notify(
        self,
        name: str,
        data: Any = None,
        *,
        wake: bool = True,
        id: str | None = None,
        caller: Caller | None = None,
    ) -> str:
        """Tell the model of something that happened elsewhere. With `wake=False` it only adds context."""
        item = _build(i.Notify, id, caller, owner=self._link.owner, name=name, data=_plain(data), wake=wake)
        return await self._deliver(item)

    async def approve(self, request_id: str, *, caller: Caller | None = None) -> Turn:
        return await self._perform(self._input(i.Approve, caller, request_id=request_id))

    async def deny(self, request_id: str, *, note: str = "", caller: Caller | None = None) -> Turn:
        return await self._perform(self._input(i.Deny, caller, request_id=request_id, note=note))

    async def answer(self, request_id: str, text: str, *, caller: Caller | None = None) -> Turn:
        return await self._perform(self._input(i.Answer, caller, request_id=request_id, text=text))

    async def retry(self, *, caller: Caller | None = None) -> Turn:
        """Carry on from where the last turn failed or was cancelled."""
        return await self._perform(self._input(i.Retry, caller))

    async def cancel_turn(self, *, caller: Caller | None = None) -> bool:
        """Stop the running turn. False if there was none."""
        return await self._ensure(self._input(i.CancelTurn, caller))

    async def end(self, reason: str = "", *, caller: Caller | None = None) -> None:
        """Stop whatever is running or waiting. The session stays readable, and takes no more messages."""
        if (info := await self.info()).ended:
            return
        await self._ensure(self._input(i.End, caller, reason=reason))
        self._link.remote.distrust(self.id)
        if "unknown" in info.needs:
            return  # Its workflow stays open until the outcome is known.
        # Its hooks, or a store that is down, may keep the workflow open for longer. It refuses inputs meanwhile.
        with suppress(TimeoutError, RPCError):
            await asyncio.wait_for(self._link.handle.result(), CLOSE_SECONDS)

    async def reopen(self, *, caller: Caller | None = None) -> None:
        """Carry on after `end`, with the transcript and the state."""
        await self._ensure(self._input(i.Reopen, caller), after_end=True)

    async def take_over(self, reason: str = "", *, caller: Caller | None = None) -> None:
        """For staff: silence the model until `hand_back`."""
        await self._perform(self._input(i.TakeOver, caller, reason=reason))

    async def hand_back(self, *, caller: Caller | None = None) -> None:
        await self._perform(self._input(i.HandBack, caller))

    async def reply(self, text: str, *, id: str | None = None, caller: Caller | None = None) -> None:
        """For staff who hold the session: write to the customer."""
        await self._perform(self._input(i.Reply, caller, id, text=text))

    async def note(self, text: str, *, id: str | None = None, caller: Caller | None = None) -> None:
        """For staff: write something that neither the customer nor the model sees."""
        await self._perform(self._input(i.Note, caller, id, text=text), after_end=True)

    async def resolve(
        self, call_id: str, output: Any = ..., *, error: str | None = None, caller: Caller | None = None
    ) -> None:
        """For staff: record what became of a call whose outcome is unknown. Give `error` if it had no effect."""
        given = {} if output is ... else {"output": _plain(output)}
        item = self._input(i.Resolve, caller, None, call_id=call_id, error=error, **given)
        await self._perform(item, after_end=True)

    async def set_state(self, slot: "Slot[Any] | str", value: Any, *, caller: Caller | None = None) -> None:
        """For staff: replace a slot's value, which the agent's own type must accept. It can begin a session."""
        name, value = slot if isinstance(slot, str) else slot.name, _plain(value)
        given: dict[str, Any] = {"value": value}
        if len(repr(value)) > INLINE_BYTES:
            stored = await (await self._link.files()).put_value(value)
            given = {"value": stored.value, "blob": stored.blob}
        await self._perform(self._input(i.SetState, caller, slot=name, **given), create=True)

    async def _message(
        self, text: str, id: str | None, caller: Caller | None, attachments: Attachments, queue: bool
    ) -> i.Message:
        if len(attachments) > i.MAX_ATTACHMENTS:
            raise Refused(
                "invalid", f"A message can have {i.MAX_ATTACHMENTS} attachments, not {len(attachments)}."
            )
        files = [_checked(file) for file in attachments]
        attached = []
        if files:
            # The session is begun first, so that the store holds nothing that belongs to no session.
            await self.start()
            store = await self._link.files()
            attached = [
                Attachment(name=f.name[-256:], media_type=t, blob=await store.put_blob(f.data))
                for f, t in files
            ]
        return self._input(i.Message, caller, id, text=text, attachments=attached, queue=queue)

    def _input(self, kind: type[I], caller: Caller | None, id: str | None = None, **fields: Any) -> I:
        # Saying who the owner is taken to be makes the workflow refuse the input if it is somebody else.
        owner = self._link.owner
        named = owner if caller and caller.is_staff else None  # A customer is checked as the caller.
        return _build(kind, id, caller or owner, owner=named, **fields)

    async def _deliver(self, item: i.Input) -> str:
        with sending(item, self.id):
            await self._link.admit(create=True)
            await self._link.signal(item)
        self._feeds.nudge(self.id)
        assert item.id
        return item.id

    async def _perform(self, item: i.Input, *, create: bool = False, after_end: bool = False) -> Turn:
        with sending(item, self.id):
            return await self._exchange(item, create, after_end)

    async def _exchange(self, item: i.Input, create: bool, after_end: bool) -> Turn:
        running = await self._link.admit(create=create, after_end=after_end)
        if not running:
            asyncio.get_running_loop().call_later(0.05, self._feeds.nudge, self.id)
        answer = None
        if running or not after_end:
            answer = await self._link.update(item.action, wire.pack_lean(item), running=running)
        if answer is None:
            if not create:
                # A signal would start the session afresh if it has been erased.
                self._link.remote.distrust(self.id)
                await self._link.admit(create=False, after_end=after_end)
            await self._link.signal(item, after_end=after_end)
            self._feeds.nudge(self.id)
        assert item.id
        return await self._turn(item.id, answer)

    async def _ensure(self, item: i.Input, *, after_end: bool = False) -> bool:
        """Do something that may be so already. False if it was."""
        try:
            await self._perform(item, after_end=after_end)
        except Refused as refusal:
            if refusal.code != "already":
                raise
            return False
        return True


def _build(kind: type[I], id: str | None, caller: Caller | None, **fields: Any) -> I:
    try:
        return kind(id=i.GENERATED + secrets.token_urlsafe(12) if id is None else id, caller=caller, **fields)
    except ValidationError as error:
        raise Refused("invalid", i.explain(error)) from None


def _plain(value: Any) -> Any:
    try:
        return to_jsonable_python(value, inf_nan_mode="null")
    except (PydanticSerializationError, ValueError) as error:
        raise Refused("invalid", f"The value can't be written as JSON: {error}") from None


def _checked(given: File | str | os.PathLike[str]) -> tuple[File, MediaType]:
    if isinstance(given, File):
        file = given
    else:
        try:
            with open(given, "rb") as stream:
                file = File(Path(given).name, stream.read(MAX_ATTACHMENT_BYTES + 1))
        except OSError as error:
            raise Refused("invalid", f"The attachment {given} can't be read: {error.strerror}.") from None
    if len(file.data) > MAX_ATTACHMENT_BYTES:
        raise Refused(
            "invalid", f"The attachment {file.name} is over the limit of {MAX_ATTACHMENT_BYTES:,} bytes."
        )
    # The API refuses a file whose content isn't of its stated type, and names often lie.
    for media_type, (offset, signature) in _SIGNATURES.items():
        if file.data.startswith(signature, offset):
            return file, media_type
    raise Refused("invalid", f"The attachment {file.name} isn't a PNG, JPEG, GIF, WebP or PDF file.")
