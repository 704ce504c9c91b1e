import asyncio
import json

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from freewheel import Caller
from freewheel.client import erasure as erasing
from freewheel.debugger import fork
from freewheel.errors import Refused, SessionNotFound, StoreError
from freewheel.store.directory import Directory
from tests.conftest import log_of, until
from tests.production.conftest import client_with, files_of, runs_of, say_everywhere, use

ANN, BOB = Caller(id="ann"), Caller(id="bob")


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(erasing, "SETTLE_SECONDS", 0.2)


def stored(world):
    """The store, but for what belongs to no session."""
    return {path: data for path, data in files_of(world.directory / "store").items() if "/" in path}


async def fork_of(world, session):
    return await fork(world.client, session.id, (await session.standing()).seq, f"f-{session.id}")


async def test_a_session_goes_with_every_run_child_and_blob_and_others_stay_whole(site, canary):
    await site.start(roll_at=60)
    other, session = site.session(ANN), site.session(ANN)
    await other.ask(use("keep", text="other", times=5000))
    before = stored(site)
    await say_everywhere(session, canary)
    runs = await runs_of(site, session.id)
    assert len({run.id for run in runs}) == 3 and sum(run.id == session.id for run in runs) > 1

    erasure = await site.client.erase(session.id)

    assert set(erasure.sessions) == {run.id for run in runs}
    assert stored(site) == before
    assert await runs_of(site, session.id) == []
    for run in runs:
        with pytest.raises(RPCError, match=r"(?i)not found"):
            await site.client.temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
    with pytest.raises(SessionNotFound):
        await session.info()
    assert await other.state() == {"memory": ["other" * 5000]}
    assert (await other.ask("hello")).text == "Heard hello"


async def test_runs_that_the_list_has_yet_to_show_are_found(site, monkeypatch):
    await site.start(roll_at=25)
    session = site.session()
    for text in ("one", "two", use("clerk", task="three"), "four"):
        await session.ask(text)
    assert len(await runs_of(site, session.id)) > 2

    async def lagging(*_):
        return
        yield

    with monkeypatch.context() as patched:
        patched.setattr(site.client.temporal, "list_workflows", lagging)
        await site.client.erase(session.id)

    async def unlisted():
        return not await runs_of(site, session.id)

    await until(unlisted)


async def test_an_owner_goes_with_forks_forgotten_sessions_and_unopened_ones(site):
    await site.start()
    bobs, live, forgotten = site.session(BOB), site.session(ANN), site.session(ANN)
    await bobs.ask("hello")
    before = stored(site)
    await live.ask("hello")
    forked = await fork_of(site, live)
    await forgotten.ask("hello")
    await forgotten.end()
    run = WorkflowExecution(workflow_id=forgotten.id, run_id=(await forgotten.info()).run_id)
    await site.client.temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=run)
    )

    async def is_forgotten():
        return (await forgotten.info()).run_id is None

    await until(is_forgotten)
    await site.stop()
    unopened, foreign = site.session(ANN), site.session()
    await unopened.send("hello")
    await site.client.temporal.start_workflow(
        "FreewheelSession", {"owner": {"id": "ann"}}, id=foreign.id, task_queue=site.settings.task_queue
    )
    await until(lambda: runs_of(site, foreign.id))
    unowned = site.session()
    await site.client.temporal.start_workflow(
        "FreewheelSession", id=unowned.id, task_queue=site.settings.task_queue
    )
    await until(lambda: runs_of(site, unowned.id))

    erasure = await site.client.erase(owner="ann")

    assert set(erasure.sessions) == {each.id for each in (live, forked, forgotten, unopened, foreign)}
    assert erasure.forks == []
    assert stored(site) == before
    assert [info.id async for info in site.client.sessions()] == [unowned.id, bobs.id]


async def test_a_tool_that_outlives_the_erasure_writes_nothing_back(site, canary):
    await site.start()
    session, gate = site.session(ANN), site.directory / "gate"
    await session.send(use("linger", text=canary, gate=str(gate)))
    await until(gate.with_suffix(".reached").exists)
    await site.client.erase(session.id)

    gate.touch()
    await until(gate.with_suffix(".passed").exists)
    await asyncio.sleep(1.5)

    assert stored(site) == {}
    assert await runs_of(site, session.id) == []


async def test_a_write_that_lands_after_the_erasure_is_taken_back(site, canary, monkeypatch):
    await site.start()
    session, claim = site.session(ANN), Directory.claim
    held, released, landed = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def slowly(self, path, data):
        if "/blobs/" not in path:
            return await claim(self, path, data)
        held.set()
        await released.wait()
        winner = await claim(self, path, data)
        landed.set()
        return winner

    monkeypatch.setattr(Directory, "claim", slowly)
    await session.send(use("keep", text=canary, times=2000))
    await asyncio.wait_for(held.wait(), 30)
    await site.client.erase(session.id)

    released.set()
    await asyncio.wait_for(landed.wait(), 30)

    await until(lambda: not any((site.directory / "store/sessions").iterdir()))


async def test_an_interrupted_erasure_is_finished_by_the_next(site, monkeypatch):
    await site.start()
    session = site.session(ANN)
    await session.ask(use("clerk", task=use("runner", task="go")))

    async def down(*_):
        raise StoreError("The store is down.")

    with monkeypatch.context() as patched, pytest.raises(StoreError):
        patched.setattr(Directory, "delete", down)
        await site.client.erase(session.id)

    assert len((await site.client.erase(session.id)).sessions) == 3
    assert stored(site) == {}


async def test_whoever_takes_an_erased_id_starts_afresh(site, canary):
    await site.start()
    session = site.session(ANN)
    await session.wait(await session.send(canary))

    async def follow():
        return [event async for event in session.events(follow=True)]

    following = asyncio.create_task(follow())
    await site.client.erase(session.id)
    with pytest.raises(SessionNotFound):
        await asyncio.wait_for(following, 30)

    again = site.client.session(session.id, owner=BOB)
    assert (await again.wait(await again.send("hello"))).text == "Heard hello"
    assert canary not in str(await log_of(again)) + json.dumps(site.model.requests[-1])


async def test_what_is_not_this_agents_session_is_refused(site):
    await site.start()
    session = site.session()
    await session.ask(use("clerk", task="go"))
    child = (await log_of(session, "call.delegated"))[0].child
    elsewhere = await client_with(site, site.settings.model_copy(update={"task_queue": f"q-{session.id}"}))

    with pytest.raises(Refused, match="belongs to the agent"):
        await elsewhere.erase(session.id)
    with pytest.raises(Refused, match=f"Erase {session.id}"):
        await site.client.erase(child)
    with pytest.raises(SessionNotFound):
        await site.client.erase("it's not \\ there")
    for wrong in ({}, {"owner": ""}, {"session_id": session.id, "owner": "ann"}):
        with pytest.raises(Refused, match="either"):
            await site.client.erase(**wrong)
    assert (await session.ask("hello")).text == "Heard hello"


async def test_the_command_asks_first_and_lists_the_forks_that_remain(site, run):
    await site.start()
    session = site.session(ANN)
    await session.ask("hello")
    forked = await fork_of(site, session)

    unanswered = await run("sessions", "erase", session.id)
    assert await unanswered.finish() == 1 and "Nothing was erased" in unanswered.output
    assert (await session.info()).running

    confirmed = await run("sessions", "erase", session.id)
    assert await confirmed.finish(b"yes\r\n") == 0
    assert forked.id in confirmed.output.partition("Forks remain")[2]
    assert (await forked.ask("still here?")).status == "completed"

    by_owner = await run("sessions", "erase", "--owner", "ann", "--yes", "--json")
    assert await by_owner.finish() == 0
    assert json.loads(by_owner.output) == {"sessions": [forked.id], "forks": []}
