import os
import subprocess
import sys

import pytest

from agent.offline import respond
from freewheel import Caller
from freewheel.cli import evals as command
from freewheel.client.rest import come_to_rest
from freewheel.debugger import read_session, write_export
from freewheel.errors import FreewheelError
from freewheel.evals.recorder import write_eval
from freewheel.testing import call
from tests.evals.conftest import RESEARCH, SHOP

STAFF = Caller(id="staff_1", role="staff")
AWKWARD = 'Hello """ \\ {x}\n\x1b[2J \u2028 \x85 é 🚲 \')\nraise SystemExit #'


@pytest.fixture
async def session(world, project, monkeypatch):
    monkeypatch.setattr("freewheel.logs.configure", lambda *_: None)
    project.copy(SHOP)
    world.model.respond = respond
    await world.start(agent=project.agent)
    return world.session(Caller(id="cust_002", attributes={"tier": "member"}))


async def test_a_recorded_conversation_passes_with_no_real_booking(world, project, session, tmp_path):
    await session.ask(AWKWARD)
    await session.ask("I ride a Surly Disc Trucker, call it the commuter")
    await session.approve((await session.ask("book a full overhaul Tuesday at 10")).requests[0].id)
    refund = (await session.ask("cancel booking 1 and refund me")).requests[0]
    await session.deny(refund.id, note="Too late.", caller=STAFF)
    await session.wait(await session.notify("repair_finished", {"bike": "the commuter"}))
    await session.ask("let me talk to a person")
    await session.ask("Anyone there?")
    await session.reply("Yes.", caller=STAFF)
    await session.hand_back(caller=STAFF)
    await session.take_over(caller=STAFF)
    await session.ask("how much is a flat?")
    await session.hand_back(caller=STAFF)
    await come_to_rest(session)
    write_export(await read_session(world.client, session.id, runs=True), tmp_path / "session.export")

    await command.record(str(tmp_path / "session.export"), name="visit")
    with pytest.raises(FreewheelError, match="--force"):
        await command.record(str(tmp_path / "session.export"), name="visit")
    file = project.agent / "evals/visit.py"
    assert 'turn.waits_for("cancel_booking", input={"booking_id": 1, "refund": True})' in file.read_text(
        "utf-8"
    )
    assert 'turn.says("$20")' in file.read_text("utf-8").rpartition("turn = await trial.hand_back(")[2]
    assert "\x1b" not in file.read_text("utf-8")
    lint = subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F", file], capture_output=True
    )
    assert lint.returncode == 0, lint.stdout

    project.edit("evals/_setup.py", 'sandbox.allow("book_repair", "cancel_booking")', "")
    result = (await project.run("visit"))["visit"]
    assert result.message == ""
    original = [event.text async for event in session.events() if event.type == "message.received"]
    assert [event.text for event in result.recording.events if event.type == "message.received"] == original


async def test_with_reads_run_a_recording_catches_a_changed_price(world, project, session):
    await session.ask("how much is a brake bleed?")
    os.environ.update({name: value for name, value in world.env.items() if not name.startswith("ANTHROPIC_")})
    await command.record(session.id, name="stubbed")
    project.write(
        {"evals/live.py": write_eval(await read_session(world.client, session.id), "live", run_reads=True)}
    )
    project.edit("lib/catalog.py", "5500", "9900")
    results = await project.run("stubbed", "live")
    assert results["stubbed"].passed
    assert 'price is "$99.00", not "$55.00"' in results["live"].message


async def test_a_name_cant_lead_out_of_the_evals(project):
    with pytest.raises(FreewheelError, match="An eval's name is"):
        await command.record("any", name="../tools/x")


async def test_a_subagents_summary_is_recorded_unless_reads_are_run(project):
    project.copy(RESEARCH)
    recording = (await project.run("researcher"))["researcher"].recording
    for name, run_reads in (("stubbed", False), ("live", True)):
        project.write({f"evals/{name}.py": write_eval(recording, name, run_reads=run_reads)})
    results = await project.run("stubbed", "live")
    assert [(each.message, len(each.recording.children)) for each in results.values()] == [("", 0), ("", 2)]


async def test_a_models_slips_are_left_out_of_a_recording(world, project, session):
    world.model.script(
        call("price_list"),
        call("lookup_service", q="bleed"),
        call("lookup_service", query="bleed"),
        "It's $55.",
    )
    await session.ask("how much is a brake bleed?")
    project.write({"evals/slips.py": write_eval(await read_session(world.client, session.id), "slips")})
    assert (await project.run("slips"))["slips"].message == ""
