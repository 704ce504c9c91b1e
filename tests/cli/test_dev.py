"""`freewheel dev` as a user meets it: a process in a terminal, with its own server and no key."""

import asyncio
import os
import re
import shutil
import signal
import socket

import httpx2
import psutil

from freewheel.cli.watching import saves
from freewheel.embedded.record import running_server
from freewheel.testing import Reply, call
from tests.cli.terminals import CTRL_C, CTRL_D, SETTINGS, UP
from tests.conftest import until

DEV = ("dev", "--port", 0, "--temporal-port", 0)


async def test_the_demo_survives_kill_9_of_everything(terminal, shop):
    chat = terminal(*DEV, cwd=shop)
    await chat.sees("You can type already")
    session = (await chat.says("what's a hydraulic brake bleed run me?", r"New session (\S+)"))[1]
    assert "on the offline model" in chat.text
    await chat.sees("▸ lookup_service")
    await chat.sees(r"↳ .*brake-bleed")
    await chat.sees(r"\$55\.00, about 40 minutes")
    await chat.says("I ride a Surly Disc Trucker, call it the commuter", "Saved. On file")
    await chat.says("book a full overhaul Tuesday at 10", r"Approval req_\d+")

    chat.process.kill()
    psutil.Process(running_server(shop / ".freewheel").pid).kill()
    await until(lambda: not running_server(shop / ".freewheel"))

    chat = terminal(*DEV, cwd=shop)
    await chat.sees(f"Resumed session {session}")
    await chat.sees(r"Approval req_\d+")
    await chat.says("/approve", r"Booked: Full Overhaul, Tue .* 10:00, \$180\.00")
    await chat.says("the commuter's rear shifting feels sloppy", "▸ recall_bikes")
    await chat.sees(r"For the commuter \(Surly Disc Trucker\)")
    await chat.says("cancel it with a refund", "As staff: /staff approve")
    await chat.says("/approve", "Only staff may answer")
    await chat.says("/staff approve", "Refunded: Full Overhaul")
    chat.press(UP * 7)
    await chat.says("", r"> I ride a Surly Disc Trucker, call it the commuter\r?\n")
    await chat.sees("Saved. On file")
    chat.press(CTRL_D)
    assert await chat.status() == 0
    assert running_server(shop / ".freewheel") is None


async def test_a_save_reloads_the_agent_and_a_broken_one_leaves_it_running(terminal, shop, idle):
    server = {name: idle.env[name] for name in ("TEMPORAL_ADDRESS", "FREEWHEEL_TASK_QUEUE")}
    chat = terminal(*DEV, cwd=shop, env=server)
    await chat.sees("New session")
    await chat.says("I ride a Surly Disc Trucker, call it the commuter", "Saved. On file")
    assert running_server(shop / ".freewheel") is None
    assert (shop / ".freewheel/.gitignore").read_text() == "*\n"

    catalog = shop / "agent/lib/catalog.py"
    dearer = catalog.read_text().replace("Hydraulic Brake Bleed", "Deluxe Brake Bleed")
    catalog.write_text(dearer)
    await chat.sees("Reloaded: lib/catalog.py")
    await chat.says("how much is a brake bleed?", "That's a Deluxe Brake Bleed")

    catalog.write_text(f"{dearer}\ndef (")
    await chat.sees(r"agent/lib/catalog.py:\d+: SyntaxError")
    await chat.says("how much is a brake bleed?", "That's a Deluxe Brake Bleed")

    (shop / "agent/tools/recall_bikes.py").write_text(
        'from freewheel import tool\n@tool(effect="read")\ndef recall_bikes():\n    "Break."\n    {}["lost"]'
    )
    catalog.write_text(dearer)
    await chat.sees("Reloaded: .*catalog.py")
    await chat.says("what bikes do I have?", "agent/tools/recall_bikes.py:5: KeyError: 'lost'")
    await chat.sees("The traceback is in .freewheel/dev.log")
    assert "KeyError: 'lost'" in (shop / ".freewheel/dev.log").read_text()
    await chat.says("/state", "Disc Trucker")
    await chat.says("/quit", "/quit")
    assert await chat.status() == 0


async def test_taken_ports_a_second_instance_and_an_orphaned_or_dead_server(terminal, shop, cli, monkeypatch):
    monkeypatch.chdir(shop)
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", "no-login")
    data = shop / ".freewheel"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        first = terminal("dev", "--port", port, "--temporal-port", port, cwd=shop)
        console = (await first.sees(r"Web console (\S+)"))[1]
        await first.sees("New session")
    server = running_server(data)
    assert f":{port}/" not in console and not server.address.endswith(f":{port}")
    async with httpx2.AsyncClient(trust_env=False, follow_redirects=True, timeout=60) as browser:
        assert "dispatcher" in (await browser.get(console)).text

    shutil.copytree(shop / "agent", shop / "other")
    assert "running another agent here" in (await cli(*DEV, "--agent", "other", status=1)).err
    assert "Wheel Truing: $30.00" in (await cli(*DEV, "--new", stdin="how much is wheel truing?")).out
    assert running_server(data) == server

    first.process.kill()
    await first.status()
    heir = terminal(*DEV, cwd=shop)
    await heir.says("how much is a flat?", r"Flat Repair: \$20\.00")
    assert running_server(data) == server

    psutil.Process(server.pid).kill()
    await heir.sees("The Temporal server stopped, and runs again")
    assert running_server(data).address == server.address
    await heir.says("how much is a basic tune-up?", r"Basic Tune-Up: \$65\.00")
    heir.process.send_signal(signal.SIGHUP)
    assert await heir.status() == 143
    assert running_server(data) is None


async def test_ctrl_c_while_it_starts_stops_the_server(terminal, shop):
    (shop / "agent/agent.py").write_text(
        "import asyncio\nfrom freewheel import Agent, resource\n"
        "@resource\nasync def stuck():\n    await asyncio.sleep(600)\n    yield\nagent = Agent()"
    )
    chat = terminal(*DEV, cwd=shop)
    await chat.sees("Starting")
    chat.press(CTRL_C)
    assert await chat.status() == 130
    assert running_server(shop / ".freewheel") is None


async def test_piped_input_is_a_message_a_line_and_a_key_turns_the_offline_model_off(cli, idle, monkeypatch):
    idle.model.script("One.", "Two.", "Three.")
    first = await cli(*DEV, stdin="\ufeffa\r\n\r\nb")
    assert "agent on claude-sonnet-5-6" in first.out
    assert first.out.endswith("> a\n● One.\n\n> b\n● Two.\n")
    assert "Resumed session" in (await cli(*DEV, stdin="c\n")).out
    assert "New session" in (await cli(*DEV, "--as", "ann")).out

    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", "no-login")
    refused = await cli(*DEV, status=1)
    assert "ANTHROPIC_API_KEY" in refused.err and "no agent/offline.py" in refused.err


async def test_piped_input_waits_for_the_reply_after_a_hand_back(cli, idle):
    idle.model.script(call("hand_off", reason="Asked."), Reply("Back with you.", delay=0.3))
    chat = await cli(*DEV, stdin="A person, please\nHello?\n/staff hand-back\n/state\n")
    assert re.search(r"Handed back.*● Back with you\..*> /state", chat.out, re.DOTALL)


async def test_a_replaced_directory_is_still_watched_and_scratch_files_are_not(tmp_path):
    agent, leaving, heard = tmp_path / "agent", asyncio.Event(), []
    agent.mkdir()

    async def listen():
        async for names in saves(agent, leaving):
            heard.extend(names)

    async def is_heard(name):
        for scratch in ("4913", ".x.py.swp", "x.py~", "shop.db", name):
            (agent / scratch).write_text("x")
        await asyncio.sleep(0.3)  # A watch has no signal that it has begun, and reports only after a lull.
        return name in heard

    listening = asyncio.create_task(listen())
    await until(lambda: is_heard("before.py"))
    shutil.rmtree(agent)
    agent.mkdir()
    await until(lambda: is_heard("after.md"))
    leaving.set()
    await listening
    assert set(heard) == {"before.py", "agent", "after.md"}
