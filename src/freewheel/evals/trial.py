"""One run of an eval: a session of its own, and the means to speak in it."""

import inspect
from collections.abc import Awaitable, Mapping
from functools import partial
from typing import Any

from freewheel.authoring import Definition
from freewheel.authoring.state import Slot
from freewheel.client import Client, Turn
from freewheel.client.rest import come_to_rest
from freewheel.client.session import Attachments
from freewheel.debugger import Recording, read_session
from freewheel.evals.exchange import Exchange, Judging, slot_named
from freewheel.evals.judge import judge
from freewheel.evals.matching import ANY
from freewheel.evals.names import means, members, require_tools
from freewheel.evals.stubs import Stub, Stubs
from freewheel.evals.verdicts import CheckFailed, EvalError
from freewheel.log.values import Caller, Request
from freewheel.providers import Provider

STAFF = Caller(id="eval-staff", role="staff")


class Trial:
    """Each action returns when the turn ends or waits for a person, with an `Exchange` to check."""

    def __init__(
        self,
        definition: Definition,
        client: Client,
        owner: Caller | None,
        stubs: Stubs,
        judge: Provider | None,
    ) -> None:
        self.session = client.session(client.settings.task_queue, owner=owner)
        """For the actions that the trial lacks, such as `take_over`."""
        self._definition, self._client, self._stubs, self._judge = definition, client, stubs, judge
        self._seen = 0
        self._judgings: list[Judging] = []

    async def ask(
        self, text: str, *, caller: Caller | None = None, attachments: Attachments = ()
    ) -> Exchange:
        return await self._exchange(self.session.ask(text, caller=caller, attachments=attachments))

    async def notify(self, name: str, data: Any = None) -> Exchange:
        """Deliver an outside event."""

        async def deliver() -> Turn:
            return await self.session.wait(await self.session.notify(name, data))

        return await self._exchange(deliver())

    async def approve(self, request: Request | None = None, *, caller: Caller | None = None) -> Exchange:
        """By default the one open approval, as whoever may answer it."""
        request, caller = await self._open("approval", request, caller)
        return await self._exchange(self.session.approve(request.id, caller=caller))

    async def deny(
        self, request: Request | None = None, *, note: str = "", caller: Caller | None = None
    ) -> Exchange:
        request, caller = await self._open("approval", request, caller)
        return await self._exchange(self.session.deny(request.id, note=note, caller=caller))

    async def answer(
        self, text: str, request: Request | None = None, *, caller: Caller | None = None
    ) -> Exchange:
        request, caller = await self._open("question", request, caller)
        return await self._exchange(self.session.answer(request.id, text, caller=caller))

    async def hand_back(self, *, caller: Caller = STAFF) -> Exchange:
        """As staff, give the session back to the model, which answers whatever was left unanswered."""

        async def release() -> None:
            await self.session.hand_back(caller=caller)
            await come_to_rest(self.session)

        return await self._exchange(release())

    async def set_state(self, slot: Slot[Any] | str, value: Any) -> None:
        await self.session.set_state(slot_named(self._definition, slot), value, caller=STAFF)

    async def review(self) -> Exchange:
        """The whole conversation so far, to check as one."""
        return self._observe(await read_session(self._client, self.session.id), 0)

    def stub(
        self,
        tool: str,
        output: Any = None,
        *,
        input: Any = ANY,
        error: str | None = None,
        state: Mapping[Any, Any] | None = None,
        summary: str | None = None,
    ) -> None:
        """Answer calls to a tool, or those whose `input` fits, without running it.

        `state` is what it writes, and `summary` what its approval reads, if it needs one.
        Several for one tool answer in order, and the last repeats until a later turn's take their place.
        """
        require_tools(self._definition, tool)
        if not any(
            means(tool, prefix + name) for prefix, agent in members(self._definition) for name in agent.tools
        ):
            raise EvalError(f"{tool} can't be stubbed: it is off, or runs on the provider's servers.")
        writes = {slot_named(self._definition, slot): value for slot, value in (state or {}).items()}
        parsed = {slot: slot.parse(slot.store(value).value) for slot, value in writes.items()}
        self._stubs.add(Stub(tool, output, input, error, parsed, summary))

    def not_offered(self, tool: str, *others: str) -> None:
        """No agent's model has these to choose from. It fails even if the model happens to leave them alone."""
        require_tools(self._definition, tool, *others)
        for prefix, agent in members(self._definition):
            for name in (*agent.tools, *agent.prompt().server_tools):
                if any(means(each, prefix + name) for each in (tool, *others)):
                    raise CheckFailed(f"The model is offered {prefix + name}.")

    async def _open(
        self, kind: str, request: Request | None, caller: Caller | None
    ) -> tuple[Request, Caller | None]:
        if request is None:
            requests = [each for each in (await self.review()).requests if each.kind == kind]
            if len(requests) != 1:
                hint = " Pass the one that waits_for returned." if requests else ""
                raise CheckFailed(f"One {kind} should be open, but {len(requests) or 'none'} are.{hint}")
            request = requests[0]
        return request, caller or (STAFF if request.who == "staff" else None)

    async def _exchange(self, action: Awaitable[object]) -> Exchange:
        self._stubs.next_input()
        await action
        # Either would otherwise pass any check that something didn't happen.
        self._check_refusals()
        recording = await read_session(self._client, self.session.id)
        after, self._seen = self._seen, recording.head
        for each in recording.family():
            whose, since = ("The", after) if each is recording else ("A subagent's", 0)
            for event in each.events[since:]:
                if event.type == "turn.ended" and event.status == "failed":
                    raise EvalError(f"{whose} turn failed. {event.error}")
        return self._observe(recording, after)

    def _observe(self, recording: Recording, after: int) -> Exchange:
        return Exchange(self._definition, recording, after, partial(self._judging, recording, after))

    def _judging(self, recording: Recording, after: int, criterion: str) -> Judging:
        async def verdict() -> None:
            if self._judge:
                await judge(self._judge, criterion, recording, after)

        self._judgings.append(verdict())
        return self._judgings[-1]

    def _check_refusals(self) -> None:
        if self._stubs.refusals:
            raise EvalError(self._stubs.refusals[0])

    def _conclude(self) -> None:
        """Raise if the eval came to its end without doing all that it seems to."""
        self._check_refusals()
        forgotten = [
            each for each in self._judgings if inspect.getcoroutinestate(each) == inspect.CORO_CREATED
        ]
        for each in forgotten:
            each.close()
        if forgotten:
            raise EvalError(
                "A judge(...) wasn't awaited, so nothing was judged. Write `await turn.judge(...)`."
            )
