"""Sessions are queried, signalled and asked at random while their workers come and go.

How the SDK groups a history into activations depends on all of those, and the log mustn't. STIRS sets the number of
seeds. A seed fixes the set-up, but not the timing.
"""

import asyncio
import os
import random
from contextlib import aclosing, suppress
from datetime import timedelta

import pytest
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from freewheel.connection import connect
from freewheel.debugger import read_session, replay
from freewheel.errors import Refused, Unavailable
from freewheel.testing import call
from freewheel.worker import FreewheelPlugin, run_worker
from tests.compatibility import story
from tests.engine.conftest import STAFF, tool_file

FILES = {
    **{name: text for name, text in story.AGENT.items() if name.startswith(("subagents", "tools/stock"))},
    "tools/nap.py": tool_file(
        "def nap(seconds: float)", "time.sleep(seconds)", options="effect='read', inline=True"
    ),
}


def answer(dice):
    naps = [call("nap", seconds=seconds) for seconds in (0, 0, 0.003, 0.02, 0.05)]
    batch = dice.sample([*naps, call("add", item="bell"), call("peek")], dice.randint(1, 4))
    slow = [call("order", item=str(dice.random())), call("buyer", task="Find"), call("stock"), call("book")]
    return dice.choices(["Ok.", batch, dice.choice(slow)], [4, 5, 1])[0]


async def come_and_go(desk, dice, done, roll_at, cached):
    while not done.is_set():
        plugin = FreewheelPlugin(desk.agent, settings=desk.settings, providers=desk.provider, roll_at=roll_at)
        temporal = await connect(desk.settings, desk.server.address)
        async with run_worker(plugin, temporal, max_cached_workflows=cached):
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), dice.uniform(0.5, 4))
        await asyncio.sleep(0 if done.is_set() else dice.choice([0, 0, 0.3, 1.5]))


async def converse(desk, dice):
    """Returns the session, and its events as a follower saw them."""
    session, seen = desk.session(), []
    handle = desk.client.temporal.get_workflow_handle(session.id)

    async def follow():
        async with aclosing(session.events(follow=True)) as events:
            async for event in events:
                seen.append(event)

    async def look():
        while True:
            with suppress(RPCError, WorkflowQueryFailedError):
                await handle.query("state", rpc_timeout=timedelta(seconds=5))
            await asyncio.sleep(dice.choice([0, 0.01, 0.05, 0.2]))

    async def tick():
        return await session.notify("tick", wake=False)

    async def tick_and_wait():
        await session.wait(await tick())

    async def take_back():
        await session.send("Never mind")
        await handle.signal("cancel_turn")

    async def approve():
        for request_id in (await session.standing()).requests:
            await session.approve(request_id)

    async def poke():
        ways = [tick, tick, tick, tick_and_wait, take_back, approve, session.cancel_turn]
        ways += [lambda: session.send("More"), lambda: session.set_state("basket", [], caller=STAFF)]
        while True:
            await asyncio.sleep(dice.uniform(0, 0.6))
            with suppress(Refused, Unavailable):
                await dice.choice(ways)()

    await session.start()
    async with asyncio.TaskGroup() as group:
        others = [follow, *[look] * dice.randint(1, 2), *[poke] * dice.randint(0, 2)]
        tasks = [group.create_task(other()) for other in others]
        for _ in range(4):
            with suppress(Unavailable):  # Its queries can keep going to workers that are just stopping.
                await session.ask("Go")
            await asyncio.sleep(dice.uniform(0, 0.5))
        for task in tasks:
            task.cancel()
    return session, seen


@pytest.mark.parametrize("seed", range(int(os.getenv("STIRS", "1"))))
async def test_what_a_follower_saw_is_what_every_worker_and_replay_make_of_it(desk, seed):
    dice, done = random.Random(seed), asyncio.Event()
    desk.write(FILES)
    await desk.connect()
    desk.model.respond = lambda _: answer(dice)
    roll_at, cached = dice.choice([10, 30, 60, 500]), dice.choice([2, 1000, 1000])

    async with asyncio.timeout(180), asyncio.TaskGroup() as group:
        for _ in range(dice.randint(1, 2)):
            group.create_task(come_and_go(desk, dice, done, roll_at, cached))
        followed = await asyncio.gather(*(converse(desk, dice) for _ in range(3)))
        done.set()

    await desk.start(roll_at=roll_at)
    for session, seen in followed:
        await session.ask("Last")
        recording = await read_session(desk.client, session.id, runs=True)
        assert await replay(recording) == []
        assert seen and recording.events[: len(seen)] == seen
