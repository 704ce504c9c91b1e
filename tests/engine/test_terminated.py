"""Runs that were terminated, and so archived nothing."""

import asyncio
import json

import pytest

from freewheel.activities import opening, rescue
from freewheel.debugger import read_session, replay
from freewheel.errors import Refused, StoreError
from freewheel.log import wire
from freewheel.reader import read_log
from freewheel.runs import runs_of
from freewheel.testing import call
from tests.conftest import log_of, until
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


async def test_a_terminated_run_too_large_for_one_attempt_is_taken_up_in_several(desk, monkeypatch):
    async def one_page_an_attempt(*arguments):
        pages = read_log(*arguments)
        yield await anext(pages)
        if await anext(pages, None):
            raise TimeoutError

    monkeypatch.setattr(rescue, "read_log", one_page_an_attempt)
    await desk.start()
    session, notes = desk.session(), [letter * 250_000 for letter in "ab"]
    await session.start()
    for note in notes:
        await session.note(note, caller=STAFF)

    await terminate(desk, session)

    await asyncio.wait_for(assert_alive(desk, session), 60)
    assert [event.text for event in await log_of(session, "note.added")] == notes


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
