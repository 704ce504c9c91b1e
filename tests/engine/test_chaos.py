"""Fifty customers chat and book while workers and the Temporal server are killed.

For a long run: CHAOS_KILLS=60 CHAOS_SEED=7 pytest tests/engine/test_chaos.py
"""

import asyncio
import json
import os
import random
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import AsyncExitStack, closing
from datetime import date, timedelta
from itertools import count, islice

import pytest

from agent.lib import hours
from freewheel import Caller
from freewheel.embedded import embedded_server
from freewheel.errors import Unavailable
from freewheel.testing import Reply, call
from tests.conftest import ROOT, World, log_of
from tests.engine.conftest import Workers, assert_replays, histories
from tests.services import free_port

SESSIONS = 50
KILLS = int(os.getenv("CHAOS_KILLS", "3"))
SEED = int(os.getenv("CHAOS_SEED", "1"))

CHARGE = '''
import time
from freewheel import tool

@tool
def charge(name: str) -> str:
    """Takes money, and has no way to tell that it has already."""
    with open("charges", "a") as file:
        file.write(name + "\\n")
    time.sleep(0.2)
    return "paid"
'''
WORKER = """
import asyncio
from freewheel.worker import FreewheelPlugin, run_worker

async def main():
    async with run_worker(FreewheelPlugin(roll_at=60)):
        await asyncio.Future()

asyncio.run(main())
"""


def errands(chance):
    """For each session, its messages. Each is a tool call, spelled out for the model to make."""
    days = (date.today() + timedelta(days=ahead) for ahead in count(2))
    starts = (start for day in days for start in hours.starts(day, 20))
    for customer in range(SESSIONS):
        messages = []
        for number, start in enumerate(islice(starts, KILLS)):
            bike = {"label": f"bike {number % 3}", "make": "Surly", "model": str(number)}
            choices = [
                ("remember_bike", bike),
                ("book_repair", {"service_id": "flat-fix", "start": start.isoformat()}),
                ("charge", {"name": f"{customer}-{number}"}),
            ]
            messages.append(chance.choice(choices))
        yield messages


def obey(said):
    name, arguments = json.loads(said.user_text)
    return (
        Reply(f"Done: {said.user_text}", tokens_per_second=100) if said.results else call(name, **arguments)
    )


async def patiently(attempt):
    while True:
        try:
            return await attempt()
        except Unavailable:
            await asyncio.sleep(0.5)


class Cluster:
    def __init__(self, model, directory):
        self.model, self.directory, self.port = model, directory, free_port()
        self.servers = AsyncExitStack()

    async def open(self):
        self.world = World(await self.start_server(), self.model, self.directory)
        shutil.copytree(ROOT / "agent", self.world.agent, dirs_exist_ok=True)
        self.world.write({"tools/charge.py": CHARGE})
        self.workers = Workers(self.world)
        self.alive = [await self.workers.start("-uc", WORKER) for _ in range(2)]
        await self.world.connect()

    async def start_server(self):
        server = embedded_server(self.directory / "temporal", ui=False, port=self.port)
        self.server = await self.servers.enter_async_context(server)
        return self.server

    async def kill_server(self):
        os.kill(self.server.pid, signal.SIGKILL)
        await self.servers.aclose()
        assert (await self.start_server()).address == self.world.server.address

    async def kill_worker(self, place):
        self.alive[place].kill()
        self.alive[place] = await self.workers.start("-uc", WORKER)


@pytest.fixture
async def cluster(model, tmp_path):
    cluster = Cluster(model, tmp_path)
    async with cluster.servers:
        try:
            await cluster.open()
            yield cluster
            await cluster.world.client.close()
        finally:
            cluster.workers.close()


async def test_nothing_is_lost_or_repeated_while_workers_and_the_server_are_killed(cluster, model):
    chance, world = random.Random(SEED), cluster.world
    asked = 0  # The stand-in keeps only its last thousand requests.

    def respond(said):
        nonlocal asked
        asked += 1
        return obey(said)

    model.respond = respond
    plans = list(errands(chance))
    sessions = [world.session(Caller(id=f"cust_{number}")) for number in range(SESSIONS)]

    async def say(session, number, errand):
        # A send that fails may have arrived, so it is repeated under the same id.
        await patiently(lambda: session.send(json.dumps(errand), id=str(number), queue=True))

    async def kill(number, when, server):
        wanted = asked + when
        async with asyncio.timeout(120):
            while asked < wanted:
                await asyncio.sleep(0.01)
        await (cluster.kill_server() if server else cluster.kill_worker(number % 2))

    for number in range(KILLS):
        # Each round's messages take a hundred requests, so the kill falls among them.
        server = number == 1 or (number > 2 and chance.random() < 0.3)
        await asyncio.gather(
            kill(number, chance.randrange(5, 60), server),
            *(say(session, number, plan[number]) for session, plan in zip(sessions, plans, strict=True)),
        )
    async with asyncio.timeout(120 + 5 * KILLS):
        for session in sessions:
            await patiently(lambda session=session: session.wait(str(KILLS - 1)))

    logs = [await log_of(session) for session in sessions]
    kinds = Counter(event.type for log in logs for event in log)
    assert kinds["step.failed"] + kinds["call.retrying"] > 0, "No kill met any work."
    assert kinds["step.completed"] == 2 * SESSIONS * KILLS
    assert asked <= kinds["step.started"]
    charges = Counter((world.directory / "charges").read_text().split())
    for session, plan, log in zip(sessions, plans, logs, strict=True):
        # An outcome that comes late has a turn of its own, which takes no message.
        replies = [event.text for event in log if event.type == "turn.ended"]
        assert replies == [f"Done: {json.dumps(errand)}" for errand in plan]
        inputs = {event.call_id: event.input for event in log if event.type == "call.requested"}
        for event in log:
            if event.type == "call.finished" and event.name == "charge":
                assert charges[inputs[event.call_id]["name"]] in ((0, 1) if event.unknown else (1,))
            elif event.type == "call.finished":
                assert event.status == "output-available"
        garage = (await session.state()).get("bikeshop.garage", {"bikes": {}})["bikes"]
        undisturbed = {given["label"]: given["model"] for name, given in plan if name == "remember_bike"}
        assert {label: bike["model"] for label, bike in garage.items()} == undisturbed
    with closing(sqlite3.connect(world.directory / "shop.db")) as db:
        booked = sorted(start[:16].replace(" ", "T") for (start,) in db.execute("SELECT start FROM bookings"))
    assert booked == sorted(given["start"][:16] for plan in plans for name, given in plan if "start" in given)
    await assert_replays([run for session in sessions for run in await histories(world, session)])
