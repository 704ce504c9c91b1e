"""Getting messages in: once each and in order, in mid-turn, raw, refused; and cancelling and ending."""

import asyncio
import json
from contextlib import aclosing

import pytest
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.common import RawValue

from freewheel import Client
from freewheel.activities import opening
from freewheel.client import reading
from freewheel.errors import FreewheelError, Refused, SessionNotFound, StoreError, Unavailable
from freewheel.log.book import Book
from freewheel.log.values import Delta
from freewheel.testing import Reply, call
from freewheel.workflows import intake
from tests.conftest import log_of, next_event, until
from tests.engine.conftest import (
    CUSTOMER,
    STAFF,
    STRANGER,
    assert_alive,
    hold,
    sent,
    settings_file,
    tool_file,
)


async def raw(world, session, name, *body, start=()):
    await world.client.temporal.start_workflow(
        "FreewheelSession",
        args=start,
        id=session.id,
        task_queue=world.settings.task_queue,
        start_signal=name,
        start_signal_args=body,
    )


async def forget(world, session, run_id=None):
    """What Temporal does to a closed run once its retention has passed."""
    temporal = world.client.temporal
    execution = WorkflowExecution(workflow_id=session.id, run_id=run_id or (await session.info()).run_id)
    await temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace=temporal.namespace, workflow_execution=execution)
    )

    async def gone():
        (result,) = await asyncio.gather(
            temporal.get_workflow_handle(session.id, run_id=execution.run_id).describe(),
            return_exceptions=True,
        )
        return isinstance(result, Exception)

    await until(gone, 120)


async def test_a_message_is_durable_with_no_worker_and_its_id_counts_once(desk):
    await desk.connect()
    session = desk.session()
    for _ in range(2):
        await session.send("Hello", id="m1")
    await desk.start()

    assert (await session.wait("m1")).text == (await session.ask("Hello", id="m1")).text == "Hello"
    assert len(desk.model.requests) == 1


async def test_with_no_worker_ask_says_so_and_the_message_is_kept(desk, monkeypatch):
    monkeypatch.setattr("freewheel.client.link.WORKER_PATIENCE", 0.1)
    monkeypatch.setattr("freewheel.client.link.QUERY_SECONDS", 1.5)
    await desk.connect()
    session = desk.session()
    with pytest.raises(Unavailable, match="No worker"):
        await session.ask("Hello", id="m1")
    monkeypatch.undo()
    await desk.start()

    assert (await session.wait("m1")).text == "Hello"


async def test_any_temporal_client_can_take_part(desk):
    await desk.start()
    session = desk.session()
    desk.model.script(call("add", item="bell"), "Added.")

    await raw(desk, session, "message", {"text": "Add a bell", "id": 7}, start=[{"owner": {"id": "cust_1"}}])

    assert (await session.wait("7")).text == "Added."
    handle = desk.client.temporal.get_workflow_handle(session.id)
    assert await handle.query("state") == {"basket": ["bell"]}
    assert (await handle.query("events", {"after": 0}))["events"][0]["owner"]["id"] == "cust_1"
    assert (await log_of(session, "message.received"))[0].by.id == "cust_1"


async def test_what_does_not_decode_is_a_recorded_rejection_that_names_the_field(desk):
    await desk.start()
    session = desk.session()
    binary = RawValue(Payload(metadata={"encoding": b"binary/unheard-of"}, data=b"\xff\x00"))
    deep = json.loads("[" * 100 + "]" * 100)
    bad = [
        ("message", {"txt": "hi"}, "txt"),
        ("message", {"text": 5}, "text"),
        ("message", {"text": " "}, "text"),
        ("message", {"text": "x" * 300_000}, "limit is 262,144"),
        ("message", {"text": "hi", "caller": "me"}, "caller"),
        ("message", {"text": "\ud800"}, "JSON"),
        ("message", "hi", "object"),
        ("message", binary, "JSON"),
        ("notify", {"name": "n", "data": deep}, "data"),
        ("mesage", {"text": "hi"}, "no such signal"),
    ]
    await raw(desk, session, "message", start=[{"owner": {"name": "x"}}])
    for name, body, _ in bad:
        await raw(desk, session, name, body)
    await assert_alive(desk, session)

    start, empty, *rest = await log_of(session, "input.rejected")
    assert "owner.id" in start.reason and "text" in empty.reason
    assert [word in event.reason for (_, _, word), event in zip(bad, rest, strict=True)] == [True] * len(
        bad
    ), rest


@pytest.mark.parametrize("start", [["a string"], [None], [{"owner": None}, "one too many"]])
async def test_an_odd_start_input_does_not_fail_the_workflow(desk, start):
    await desk.start()
    session = desk.session()

    await raw(desk, session, "message", {"text": "Hello", "id": "m"}, start=start)

    assert (await session.wait("m")).text == "Hello"


async def test_a_message_joins_the_running_turn_unless_it_is_queued(desk):
    await desk.start()
    session = desk.session()
    desk.model.script(call("peek", wait="tool"))
    first = asyncio.create_task(session.ask("first"))
    await until(lambda: desk.traced("peek"))

    queued, joined = await session.send("queued", queue=True), await session.send("joined")
    await until(lambda: log_of_length(session, 3))
    desk.open_gate("tool")

    turns = [await first, await session.wait(joined), await session.wait(queued)]
    assert [(turn.number, turn.text) for turn in turns] == [(1, "joined"), (1, "joined"), (2, "queued")]
    assert turns[1].calls == turns[0].calls != []


async def log_of_length(session, count):
    return len(await log_of(session, "message.received")) == count


async def test_each_of_thirty_askers_gets_the_turn_that_answered_it(desk):
    await desk.start(roll_at=100)
    session = desk.session()
    desk.model.respond = lambda said: json.dumps(said.messages[-1])
    # Clients of their own, as from thirty processes.
    clients = [Client(desk.client.temporal, desk.settings) for _ in range(30)]

    turns = await asyncio.gather(
        *(c.session(session.id).ask(f"<{n}>", queue=n % 3 == 0) for n, c in enumerate(clients))
    )

    assert all(f"<{n}>" in turn.text for n, turn in enumerate(turns))
    assert await log_of_length(session, 30)
    await asyncio.gather(*(client.close() for client in clients))


async def test_a_full_inbox_refuses_and_the_same_id_can_be_sent_again(desk, monkeypatch):
    monkeypatch.setattr(intake, "MAX_INBOX", 5)
    await desk.start()
    session, release = desk.session(), hold(desk.model)
    ids = [await session.send(str(number)) for number in range(6)]

    with pytest.raises(Refused, match="inbox is full"):
        await session.ask("one more", id="m")
    release()
    await session.wait(ids[-1])

    assert (await session.ask("one more", id="m")).text == "one more"


async def test_an_asker_hears_of_its_own_input_and_not_of_another_with_its_id(desk):
    await desk.start()
    session, release = desk.session(CUSTOMER), hold(desk.model)
    await session.send("first")
    with pytest.raises(Refused, match="owner"):
        await session.ask("not theirs", id="1", caller=STRANGER)

    asking = asyncio.create_task(session.ask("second", id="1"))
    await until(lambda: log_of_length(session, 2))
    await session.note("a note", id="1", caller=STAFF)
    release()

    assert (await asking).text == "second"


async def test_wait_finds_a_refusal_in_an_earlier_run_and_gives_up_on_an_unknown_id(desk, monkeypatch):
    monkeypatch.setattr(reading, "UNHEARD_SECONDS", 0.1)
    await desk.start(roll_at=20)
    session = desk.session(CUSTOMER)
    await session.ask("first")
    refused = await session.send("not theirs", caller=STRANGER)
    first_run = (await session.info()).run_id
    while (await session.info()).run_id == first_run:
        await session.ask("more")

    with pytest.raises(Refused, match="owner"):
        await session.wait(refused)
    with pytest.raises(Refused, match="no input with the id 'typo'"):
        await session.wait("typo")


async def test_only_the_owner_and_staff_may_write_and_nobody_borrows_staff_rights(desk):
    await desk.start()
    session = desk.session(CUSTOMER)
    await session.start()
    with pytest.raises(Refused, match="owner"):
        await desk.client.session(session.id, owner=STRANGER).ask("It's mine now")

    desk.model.script(call("peek", wait="staff"), "For staff.", call("peek"), "For the customer.")
    by_staff = await session.send("Look", caller=STAFF)
    await until(lambda: desk.traced("peek"))
    by_customer = await session.send("Me too")
    await until(lambda: log_of_length(session, 2))
    desk.open_gate("staff")

    assert [(await session.wait(id)).number for id in (by_staff, by_customer)] == [1, 2]
    assert desk.traced("peek") == [["staff_1"], ["cust_1"]]
    assert (await session.info()).owner == CUSTOMER


async def test_cancel_in_mid_answer_keeps_the_text_and_stops_the_stream(desk):
    await desk.start()
    session = desk.session()
    desk.model.script(Reply("word " * 2000, tokens_per_second=10))
    asking = asyncio.create_task(session.ask("Talk"))
    async with aclosing(session.stream()) as items:
        async for item in items:
            if isinstance(item, Delta):
                break

    assert await session.cancel_turn() and not await session.cancel_turn()

    assert (await asking).status == "cancelled"
    await assert_alive(desk, session)
    (kept,) = await log_of(session, "step.interrupted")
    assert kept.text.startswith("word") and kept.text.strip() in sent(desk.model)
    assert desk.model.abandoned == 1


async def test_cancel_tells_running_tools_and_records_an_effect_that_still_lands(desk):
    stubborn = tool_file(
        "async def wire(ctx: ToolContext)",
        "trace('wire')",
        "await ctx.wait_cancelled()",
        "basket.update(lambda items: [*items, 'wired'])",
        "return 'sent anyway'",
    )
    await desk.start({"tools/wire.py": stubborn})
    session = desk.session()
    desk.model.script([call("wire"), call("charge", cents=1)])
    message = await session.send("Pay")
    await until(lambda: desk.traced("wire"))

    await session.cancel_turn()

    ended = (await log_of(session, "turn.ended"))[0]
    assert (await session.wait(message)).status == "cancelled"
    assert (await next_event(session, "call.finished", ended.seq)).output.value == "sent anyway"
    assert await session.state() == {"basket": ["wired"]} and desk.traced("charge") == []
    await assert_alive(desk, session)
    assert "sent anyway" in sent(desk.model)


async def test_an_ended_session_refuses_stays_readable_and_reopens_after_temporal_forgets_it(desk):
    await desk.start()
    session = desk.session(CUSTOMER)
    desk.model.script(call("add", item="bell"), "Added a bell.")
    await session.ask("Add it", id="m1")
    await session.end("Resolved")
    log = await log_of(session)
    with pytest.raises(Refused, match="has ended"):
        await session.send("Hello?")

    await forget(desk, session)
    await desk.stop()

    assert await log_of(session) == log and await session.state() == {"basket": ["bell"]}
    assert [info.id async for info in desk.client.sessions(owner="cust_1")] == [session.id]
    with pytest.raises(Refused, match="has ended"):
        await desk.client.session(session.id, owner=STRANGER).send("Mine now")

    await desk.start()
    await raw(
        desk,
        session,
        "message",
        {"text": "Raw", "caller": {"id": "cust_2"}},
        start=[{"owner": {"id": "cust_2"}}],
    )
    await desk.client.temporal.get_workflow_handle(session.id).result()
    assert (await log_of(session))[-1].type == "input.rejected" and (await session.info()).owner == CUSTOMER

    await session.reopen()
    await assert_alive(desk, session)
    assert "Added a bell." in sent(desk.model) and await session.state() == {"basket": ["bell"]}
    assert (await session.ask("Add it", id="m1")).text == "Added a bell."


async def test_cancelling_the_workflow_ends_the_session(desk):
    await desk.start()
    session = desk.session()
    await session.ask("Hello")
    handle = desk.client.temporal.get_workflow_handle(session.id)

    await handle.cancel()
    await handle.result()

    assert (await log_of(session))[-1].type == "session.ended"


async def test_with_no_worker_sends_are_refused_before_temporal_would_terminate_the_run(desk, monkeypatch):
    monkeypatch.setattr("freewheel.client.link.FULL_BYTES", 1_500_000)
    await desk.connect()
    session, ids = desk.session(), []

    with pytest.raises(Refused, match="waiting for a worker") as refusal:
        for _ in range(20):
            ids.append(await session.send("word " * 50_000))

    assert refusal.value.code == "full"
    await desk.start()
    assert [event.input_id for event in await log_of(session, "message.received")] == ids


async def test_a_session_that_is_still_opening_never_reads_as_empty(desk, monkeypatch):
    await desk.start()
    session = desk.session()
    desk.model.script(call("add", item="bell"), "Added.")
    await session.ask("Add it")
    await session.end()
    failures, resume = [], opening._resume

    async def away_for_a_while(site):
        failures.append(None)
        if len(failures) < 4:
            raise StoreError("The store is away.")
        return await resume(site)

    monkeypatch.setattr(opening, "_resume", away_for_a_while)
    await raw(desk, session, "reopen", {})

    assert await session.state() == {"basket": ["bell"]}


async def test_a_client_that_meets_a_newer_kind_of_event_asks_for_an_upgrade(desk, monkeypatch):
    await desk.start()
    session, page = desk.session(), Book.page
    await session.ask("Hello")
    monkeypatch.setattr(Book, "page", lambda *given: page(*given).replace(b"turn.ended", b"turn.rated"))

    with pytest.raises(FreewheelError, match="Upgrade this process"):
        await log_of(session)


async def test_an_idle_session_ends_if_the_agent_says_so(desk):
    await desk.start(settings_file("idle_timeout=1"))
    session = desk.session()
    await session.ask("Hello")

    assert (await next_event(session, "session.ended")).reason == "It was idle."


async def test_a_session_that_never_was_is_not_created_by_a_look_or_an_answer(desk):
    await desk.start()
    session = desk.session()

    for attempt in (session.state(), log_of(session), session.approve("req_1"), session.end()):
        with pytest.raises(SessionNotFound):
            await attempt


async def test_an_action_does_not_bring_back_a_session_that_another_client_erased(desk):
    await desk.start()
    session = desk.session(CUSTOMER)
    await session.ask("Hello")
    async with Client(desk.client.temporal, desk.settings) as other:
        await other.erase(session.id)

    for attempt in (session.retry, session.info):
        with pytest.raises(SessionNotFound):
            await attempt()
