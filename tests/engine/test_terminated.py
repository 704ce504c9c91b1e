"""Runs that were terminated, and so archived nothing."""

import base64
import json
import os

import pytest
from temporalio.service import RPCError, RPCStatusCode

from freewheel.activities import opening, rescue
from freewheel.connection import connect
from freewheel.debugger import read_session, replay
from freewheel.errors import Refused, StoreError
from freewheel.log import wire
from freewheel.runs import history_of, runs_of
from freewheel.store import SessionStore
from freewheel.testing import call
from freewheel.workflows import intake
from tests.compatibility import story
from tests.conftest import log_of, next_event, until
from tests.engine.conftest import CUSTOMER, STAFF, STRANGER, assert_alive, sent


async def terminate(world, session):
    """Returns once Temporal's list has caught up."""
    temporal = world.client.temporal
    await temporal.get_workflow_handle(session.id).terminate()
    run_id = (await temporal.get_workflow_handle(session.id).describe()).run_id
    query = f"{runs_of(session.id)} AND RunId = '{run_id}' AND ExecutionStatus = 'Terminated'"

    async def is_listed():
        return (await temporal.count_workflows(query)).count

    await until(is_listed)


async def signal_with_start(world, session, name, *body, **options):
    """As another system would: with no id, and no memo."""
    options.setdefault("task_queue", world.settings.task_queue)
    await world.client.temporal.start_workflow(
        wire.WORKFLOW, id=session.id, start_signal=name, start_signal_args=body, **options
    )


async def texts(session):
    return [event.text for event in await log_of(session, "message.received")]


async def test_a_terminated_workflow_is_taken_up_where_it_stopped(desk):
    await desk.start()
    session = desk.session()
    desk.model.script(call("add", item="bell"), "Added a bell.")
    await session.ask("Add it")

    await desk.stop()
    await session.send("Sent while no worker ran")
    await terminate(desk, session)
    await desk.start()

    await session.ask("Are you there?")
    assert "Added a bell." in sent(desk.model) and await session.state() == {"basket": ["bell"]}
    assert await texts(session) == ["Add it", "Sent while no worker ran", "Are you there?"]


@pytest.mark.parametrize("began", [True, False])
async def test_signals_outlast_runs_that_were_terminated_before_any_worker_took_them_up(desk, began):
    await desk.start()
    session = desk.session()
    if began:
        await session.ask("Hello")
    await desk.stop()

    for number in "123":
        await signal_with_start(desk, session, "message", {"text": number})
        await signal_with_start(desk, session, "message")
        await terminate(desk, session)
    await signal_with_start(desk, session, "message", {"text": "4"})
    await desk.start()

    await session.ask("5")
    assert await texts(session) == ["Hello"] * began + list("12345")
    assert [event.code for event in await log_of(session, "input.rejected")] == ["invalid"] * 3
    assert all(json.dumps(number) in sent(desk.model) for number in "12345")
    assert await replay(await read_session(desk.client, session.id, runs=True)) == []


async def test_a_rescue_that_is_tried_again_takes_each_signal_once(desk, monkeypatch):
    failures, resume = [StoreError("The store is away.")] * 2, opening._resume

    async def fails_after_the_rescue(site):
        if failures:
            raise failures.pop()
        return await resume(site)

    monkeypatch.setattr(opening, "_resume", fails_after_the_rescue)
    await desk.connect()
    session = desk.session()
    await signal_with_start(desk, session, "message", {"text": "Once"})
    await terminate(desk, session)
    await desk.start()

    await session.ask("Twice?")
    assert not failures
    assert await texts(session) == ["Once", "Twice?"]


async def test_a_stranded_session_stays_its_owners(desk):
    await desk.connect()
    session = desk.session(CUSTOMER)
    await session.send("My card ends in 4242")
    await terminate(desk, session)
    await desk.start()

    with pytest.raises(Refused):
        await desk.client.session(session.id, owner=STRANGER).ask("Whose is this?")

    await session.ask("Mine")
    assert await texts(session) == ["My card ends in 4242", "Mine"]
    assert (await session.info()).owner == CUSTOMER


async def test_signals_that_went_to_another_agent_are_not_rescued(desk):
    await desk.start()
    session = desk.session()
    await session.ask("Hello")
    await terminate(desk, session)
    await signal_with_start(desk, session, "message", {"text": "For another"}, task_queue="another")
    await terminate(desk, session)

    await signal_with_start(desk, session, "message", {"text": "Again"})

    assert await texts(session) == ["Hello", "Again"]


async def test_a_terminated_run_with_a_wrong_memo_stops_no_worker(desk):
    await desk.connect()
    session = desk.session()
    await signal_with_start(desk, session, "message", {"text": "Hi"}, memo={wire.MEMO: "wrong"})
    await terminate(desk, session)

    await desk.start()

    await assert_alive(desk, desk.session())


async def test_a_worker_that_may_not_list_runs_still_starts(desk, monkeypatch):
    async def denied(*_, **__):
        raise RPCError("Denied.", RPCStatusCode.PERMISSION_DENIED, b"")

    await desk.connect()
    monkeypatch.setattr(desk.client.temporal.workflow_service, "list_workflow_executions", denied)

    await desk.start()

    await assert_alive(desk, desk.session())


async def test_a_run_that_was_terminated_while_its_task_kept_failing_loses_nothing(desk, monkeypatch):
    await desk.start()
    session = desk.session()
    await session.ask("Hello")
    handle = desk.client.temporal.get_workflow_handle(session.id)

    async def keeps_failing():
        return (await handle.describe()).raw_description.pending_workflow_task.attempt >= 3

    with monkeypatch.context() as bad_deploy:
        bad_deploy.delattr(intake, "_authorise")
        await session.send("Stuck")
        await until(keeps_failing)
        await terminate(desk, session)

    await session.ask("Mended")
    assert await texts(session) == ["Hello", "Stuck", "Mended"]


async def test_a_first_run_that_was_terminated_while_the_store_was_away_loses_nothing(desk, monkeypatch):
    tries = []

    async def away(*_):
        tries.append(None)
        raise StoreError("The store is away.")

    await desk.start()
    session = desk.session()
    with monkeypatch.context() as outage:
        outage.setattr(SessionStore, "claim_manifest", away)
        await session.send("One")
        await until(lambda: len(tries) > 1)
        await terminate(desk, session)

    await session.ask("Two")
    assert await texts(session) == ["One", "Two"]


async def test_a_run_that_was_terminated_as_it_rolled_over_keeps_what_it_was_handed(desk, monkeypatch):
    await desk.start(roll_at=30)
    session, said = desk.session(), ["0"]
    await session.ask("0")
    first = (await session.info()).run_id
    with monkeypatch.context() as outage:
        outage.delattr(opening, "Profile")  # The next run can't open.
        while (await session.info()).run_id == first:
            said.append(str(len(said)))
            await session.send(said[-1])
        await terminate(desk, session)

    async def unless_expired(temporal, session_id, run_id):
        return None if run_id == first else await history_of(temporal, session_id, run_id)

    monkeypatch.setattr(rescue, "history_of", unless_expired)
    await session.ask("Last")
    assert await texts(session) == [*said, "Last"]


async def test_a_rescued_cancel_stops_the_turn_that_it_was_meant_for(desk):
    await desk.connect()
    session = desk.session()
    await signal_with_start(desk, session, "message", {"text": "Charge me"})
    await signal_with_start(desk, session, "cancel_turn")
    await terminate(desk, session)
    await desk.start()

    await session.ask("Hello")
    assert [event.status for event in await log_of(session, "turn.ended")] == ["cancelled", "completed"]


async def test_a_rescued_approval_runs_its_call_though_a_turn_was_cut_off(desk):
    await desk.start()
    session = desk.session()
    desk.model.script(call("order", item="bell"), "It waits.", call("peek", wait="cut"))
    (request,) = (await session.ask("Order a bell")).requests
    await session.send("Look")
    await until(lambda: desk.traced("peek"))
    await terminate(desk, session)
    desk.open_gate("cut")
    await desk.stop()
    await signal_with_start(desk, session, "approve", {"request_id": request.id})
    await terminate(desk, session)
    await desk.start()

    await session.ask("Well?")
    assert desk.traced("order") == [["bell", None]]


async def test_a_rescued_end_reaches_a_subagent_that_waits(desk):
    files = {name: text for name, text in story.AGENT.items() if name.startswith("subagents")}
    await desk.start({**files, "subagents/buyer/tools/book.py": story.AGENT["tools/book.py"]})
    session = desk.session()
    desk.model.script(call("buyer", task="Book"), call("book", day="Monday"), "It waits.", "It waits.")
    assert (await session.ask("Book")).requests
    (delegated,) = await log_of(session, "call.delegated")
    await desk.stop()
    await signal_with_start(desk, session, "end")
    await terminate(desk, session)
    await desk.start()

    await signal_with_start(desk, session, "note", {"text": "Closed", "caller": STAFF.model_dump()})

    ended = await next_event(desk.client.session(delegated.child), "session.ended")
    assert ended.reason == "Its parent no longer needs it."


async def test_a_signal_under_an_unknown_key_is_rejected_and_those_around_it_are_kept(desk):
    ours, theirs = (base64.b64encode(os.urandom(32)).decode() for _ in range(2))
    desk.settings.encryption_keys = [ours]
    await desk.start()
    session = desk.session()
    await session.ask("One")
    await desk.stop()
    other = await connect(desk.settings.model_copy(update={"encryption_keys": [theirs]}), desk.server.address)
    await other.get_workflow_handle(session.id).signal("message", {"text": "Sealed"})
    await session.send("Two")
    await terminate(desk, session)
    await desk.start()

    await session.ask("Three")
    assert await texts(session) == ["One", "Two", "Three"]
    assert "FREEWHEEL_ENCRYPTION_KEYS" in (await log_of(session, "input.rejected"))[0].reason
