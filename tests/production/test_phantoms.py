import asyncio
from datetime import UTC, datetime, timedelta

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest, RespondQueryTaskCompletedRequest
from temporalio.bridge.worker import Worker as Bridge

from freewheel.debugger import read_session, replay
from freewheel.log.book import RESIDENT
from tests.conftest import log_of, until


async def test_a_query_that_waits_through_a_deploy_spoils_no_history(site):
    await site.start()
    sessions = [site.session() for _ in range(8)]
    await asyncio.gather(*(session.ask("one") for session in sessions))
    await site.stop()
    handles = [site.client.temporal.get_workflow_handle(session.id) for session in sessions]
    waiting = [asyncio.create_task(handle.query("state")) for handle in handles]
    # Nothing shows that a query or an update has reached the server. A pause that is too short only weakens the test.
    await asyncio.sleep(0.5)
    sent = datetime.now(UTC)
    for session in sessions:
        await session.send("two", id="two")
    again = {"text": "two", "id": "two"}
    waiting += [asyncio.create_task(handle.execute_update("message", again)) for handle in handles[::2]]
    await asyncio.sleep(0.2)

    await site.start()
    await asyncio.gather(*waiting, return_exceptions=True)  # A client whose update fails sends a signal.

    for session in sessions:
        assert (await session.wait("two")).text == "Heard two"
        assert (await log_of(session, "message.received"))[-1].at > sent
        assert await replay(await read_session(site.client, session.id, runs=True)) == []


async def test_a_query_that_meets_a_task_which_a_dead_worker_took_spoils_no_history(site):
    await site.start()
    session = site.session()
    await session.ask("one")
    await site.stop()
    service, queue = site.client.temporal.workflow_service, TaskQueue(name=site.settings.task_queue)
    handle = site.client.temporal.get_workflow_handle(session.id)
    waiting = asyncio.gather(*(handle.query("state") for _ in range(20)), return_exceptions=True)
    await asyncio.sleep(1.5)  # Until they give up on the stopped worker's own queue.
    await session.send("two", id="two")
    await asyncio.sleep(0.3)
    # The task comes among the queries, in no set order. Those that are left go to the next worker.
    poll = PollWorkflowTaskQueueRequest(namespace="default", task_queue=queue)
    while (task := await service.poll_workflow_task_queue(poll)).HasField("query"):
        refusal = RespondQueryTaskCompletedRequest(
            namespace="default", task_token=task.task_token, completed_type="QUERY_RESULT_TYPE_FAILED"
        )
        await service.respond_query_task_completed(refusal)

    await site.start()
    await session.wait("two")

    await waiting
    assert await replay(await read_session(site.client, session.id, runs=True)) == []


async def test_a_query_of_an_idle_session_leaves_it_cached(site):
    await site.start()
    session = site.session()
    await session.ask("one")
    await site.restart()
    run_id = (await session.info()).run_id

    await session.state()
    book = RESIDENT[run_id]
    await session.state()
    await session.ask("two")
    await session.state()

    assert RESIDENT[run_id] is book


async def test_a_shutdown_that_is_overdue_evicts_the_runs_that_may_be_holding_it_up(site, monkeypatch):
    evicted, evict, finalize = [], Bridge.request_workflow_eviction, Bridge.finalize_shutdown

    async def held_up(bridge):
        await until(lambda: evicted)
        await finalize(bridge)

    await site.start(tuning={"graceful_shutdown_timeout": timedelta(seconds=0.1)})
    session = site.session()
    await session.ask("one")
    monkeypatch.setattr(
        Bridge, "request_workflow_eviction", lambda it, run: evict(it, run) or evicted.append(run)
    )
    monkeypatch.setattr(Bridge, "finalize_shutdown", held_up)

    await site.stop()

    assert evicted == [(await session.info()).run_id]
