"""The workflow: a thin shell that feeds news to the rules, and carries out their commands."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from functools import partial, wraps
from typing import Any

from pydantic_core import from_json, to_json
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from freewheel.log import inputs, wire
from freewheel.log.answer import Answer, Listener
from freewheel.workflows import commands, intake, rules
from freewheel.workflows.ledger import Cancel, Ledger, Run, Spot, is_local
from freewheel.workflows.opening import open_run
from freewheel.workflows.report import Reporter
from freewheel.workflows.rollover import Archivist
from freewheel.workflows.spacing import Spacer
from freewheel.workflows.watch import Watch

MAX_LISTENERS = 6
"""Temporal allows ten updates in flight. Further askers follow the log instead."""
MAX_ANSWER_BYTES = 16 * 1024
"""An update's result enters history."""
NO_INPUT = wire.pack(b"{}")


def _any_arguments(run: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    """Several arguments are a wrong input like any other. The SDK would fail the workflow task for ever."""

    @wraps(run)
    async def lenient(self: object, *given: object) -> None:
        await run(self, *(given if len(given) < 2 else [wire.pack(b"[]")]))

    return lenient


# No sandbox: this imports no code of the agent's, and it would cost each run several milliseconds.
@workflow.defn(name=wire.WORKFLOW, sandboxed=False)
class Session:
    def __init__(self) -> None:
        self._ledger = Ledger(workflow.info().workflow_id)
        self._news: deque[Callable[[], object]] = deque()
        self._handles: dict[str, asyncio.Future[Any]] = {}
        self._alarms: set[datetime] = set()
        self._spacer = Spacer()
        self._listeners = 0
        self._closing = False

    @workflow.run
    @_any_arguments
    async def run(self, start: RawValue = NO_INPUT) -> None:
        ledger = self._ledger
        opened, carry, message = await open_run(ledger, start.payload.data)
        if message:
            self._news.appendleft(partial(intake.accept, ledger, message))
        reporter, watch = Reporter(ledger, opened), Watch(ledger)
        archivist = Archivist(ledger, carry, opened.roll_at, self._news.append)
        while True:
            ledger.now = workflow.now()
            if self._news:
                self._news.popleft()()
            if self._news or not archivist.must_roll_now():
                self._advance(watch)
            if self._news:
                continue
            ledger.book.heads[workflow.info().get_current_history_length()] = ledger.book.head
            self._spacer.keep_apart()
            reporter.report()
            watch.catch_up()
            if leave := archivist.settle():
                self._closing = True
                await workflow.wait_condition(workflow.all_handlers_finished)
                if not self._news:
                    return leave()
                self._closing = False
            await self._wait_for_news()

    # A signal, not an update: it is accepted even when no worker is running.
    # One handler takes them all, undecoded, so that no name or body can fail the workflow task.
    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        self._news.append(partial(intake.receive, self._ledger, name, wire.body_of(arguments)))

    @workflow.update(dynamic=True)
    async def update(self, name: str, arguments: Sequence[RawValue]) -> RawValue:
        """The same inputs as the signals, answered with what came of them. `WAIT` asks about an earlier one."""
        ledger, body = self._ledger, wire.body_of(arguments)
        input_id, spots = intake.id_in(body) or "", list[Spot | None]()
        self._spacer.count()
        if name != wire.WAIT:
            self.signal(name, arguments)
        self._news.append(lambda: spots.append(ledger.places.get(input_id)))
        await workflow.wait_condition(lambda: bool(spots))
        if (spot := spots[0]) is None or spot.start < ledger.book.first or self._listeners >= MAX_LISTENERS:
            return wire.pack_lean(Answer(pending=True))
        listener, heard = Listener(input_id, spot.own), spot.start - 1

        def settled() -> bool:
            nonlocal heard
            for event in ledger.book.between(heard):
                listener.hear(event)
            heard = ledger.book.head
            return listener.answer is not None or self._closing

        self._listeners += 1
        await workflow.wait_condition(settled)
        self._listeners -= 1
        answer = listener.answer.model_dump_json(exclude_defaults=True).encode() if listener.answer else b""
        return (
            wire.pack(answer) if 0 < len(answer) <= MAX_ANSWER_BYTES else wire.pack_lean(Answer(pending=True))
        )

    @workflow.query(description="The session's state slots.")
    def state(self) -> RawValue:
        slots = self._opened().standing.slots.items()
        return wire.pack(
            to_json({name: {"$blob": slot.blob} if slot.blob else slot.value for name, slot in slots})
        )

    @workflow.query(description='A page of the log, for {"after": SEQ}.')
    def events(self, span: RawValue = NO_INPUT) -> RawValue:
        wanted, book = from_json(span.payload.data), self._opened().book
        head = book.head
        if committed := wanted.get("committed"):
            (run, task), info = committed, workflow.info()
            task = task if run == info.original_execution_run_id else 0
            if info.get_current_history_length() < task:
                raise ApplicationError("This copy of the run is out of date.")  # `phantoms` evicts it.
            head = book.head_before(task + 1)
        return wire.pack(book.page(wanted.get("after", 0), wanted.get("until"), head))

    @workflow.query(name="_standing")
    def standing(self, whole: bool = False) -> RawValue:
        hidden = None if whole else {"seen", "seen_generated"}
        return wire.pack(self._opened().standing.model_dump_json(exclude=hidden, exclude_none=True).encode())

    @workflow.query(name="_place")
    def place(self, input_id: str) -> RawValue:
        ledger = self._opened()
        if input_id not in ledger.places:
            return wire.pack(wire.Place())
        # The last task may not be committed, and then its numbers may change.
        certain = ledger.book.head_before(max(ledger.book.heads, default=0))
        start, since = (min(seq, certain + 1) for seq in ledger.places[input_id])
        return wire.pack(wire.Place(after=start - 1, since=since))

    @workflow.query(name="_invoke")
    def invoke(self, name: str) -> RawValue:
        invoke = self._ledger.book.invokes.get(name)
        return wire.pack(invoke or b"null")

    def _opened(self) -> Ledger:
        if not self._ledger.standing.seq:
            # The store may hold a past that this run has yet to read.
            raise ApplicationError("The session is still opening.")
        return self._ledger

    def _advance(self, watch: Watch) -> None:
        ledger = self._ledger
        rules.advance(ledger)
        for key, command in ledger.commands:
            if not isinstance(command, Cancel):
                handle = self._handles[key] = commands.start(watch.traced(command))
                handle.add_done_callback(partial(self._done, key))
                if not is_local(command):
                    self._spacer.count()
            elif isinstance(run := ledger.running.get(key), Run) and not run.local and not run.insist:
                self._handles[key].cancel()
                self._spacer.forget()
        ledger.commands.clear()
        # Timers are never cancelled: one that is no longer needed only makes the rules look again.
        if ledger.alarm and all(ledger.alarm < other for other in self._alarms):
            self._alarms.add(ledger.alarm)
            wait = max(ledger.alarm - ledger.now, timedelta(milliseconds=1))
            asyncio.get_running_loop().call_later(
                wait.total_seconds(), self._news.append, partial(self._ring, ledger.alarm)
            )

    def _done(self, key: str, handle: asyncio.Future[Any]) -> None:
        del self._handles[key]
        if is_local(self._ledger.running[key]):
            self._spacer.count()
        self._news.append(partial(rules.complete, self._ledger, key, commands.result_of(handle)))

    def _ring(self, alarm: datetime) -> None:
        self._alarms.discard(alarm)
        self._ledger.rung = max(self._ledger.rung, alarm)

    async def _wait_for_news(self) -> None:
        try:
            await workflow.wait_condition(lambda: bool(self._news))
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:
                raise
            ended = inputs.End(reason="Its workflow was cancelled.")
            self._news.append(partial(intake.accept, self._ledger, ended))
