"""The debugger on live sessions."""

import asyncio
import gzip
import stat
from copy import deepcopy

from freewheel.client import link
from freewheel.debugger import capture, read_file, read_session, replay
from freewheel.errors import StoreError
from freewheel.log.book import RESIDENT
from freewheel.store import SessionStore
from freewheel.testing import Failure, call, thinking
from freewheel.workflows.ledger import Ledger
from tests.compatibility import story
from tests.compatibility.record import KEY
from tests.conftest import log_of, until

INLINE = """
    from freewheel import tool

    @tool(effect="read", inline=True)
    async def price():
        "The price."
        return 45
"""


async def are_listed(world, count):
    return len([info async for info in world.client.sessions(ended=False)]) == count


async def test_each_request_is_the_one_that_the_model_got_across_a_deploy_and_a_summary(world):
    await world.start(story.AGENT)
    session, model = world.session(), world.model
    model.script([thinking(), call("price", job="bleed")], [thinking(story.LARGE), "45."])
    await session.ask("A bleed?")
    await world.restart({"instructions.md": f"You are new here. {story.LARGE}", "tools/price.py": None})
    model.script([thinking(), call("remember", note="é", times=20_000)], [thinking(), "Noted."])
    await session.ask("Remember this")
    model.script(Failure(400, "invalid_request_error", "prompt is too long"), "A summary.", "Yes.")
    await session.ask("Still there?")

    recording = await read_session(world.client, session.id)
    rebuilt = [recording.request_at(event.seq) for event in await log_of(session, "step.started")]
    assert len(await log_of(session, "context.compacted")) == 1
    del model.requests[-2]  # The request for the summary is no step.
    assert [deepcopy(request.body) for request in rebuilt] == model.requests
    assert [request.verified for request in rebuilt] == [True, True, True, True, None, True]


async def test_a_replay_runs_nothing_and_leaves_the_worker_beside_it_alone(world):
    noted = story.AGENT["tools/price.py"].replace(
        "return", f"open(r'{world.directory}/ran', 'a').write('x'); return"
    )
    await world.start({**story.AGENT, "tools/price.py": noted})
    session = world.session()
    world.model.script(call("price", job="bleed"), "45.")
    await session.ask("A bleed?")
    run_id = (await session.info()).run_id
    book = RESIDENT[run_id]

    assert await replay(await read_session(world.client, session.id, runs=True)) == []
    assert RESIDENT[run_id] is book
    assert (len(world.model.requests), (world.directory / "ran").read_text()) == (2, "x")


async def test_a_session_that_opened_only_at_the_second_try_passes_the_gate(world, live, cli, monkeypatch):
    claim, failures = SessionStore.claim_manifest, [StoreError("The store is away.")]

    async def flaky(*arguments):
        if failures:
            raise failures.pop()
        return await claim(*arguments)

    await world.start({"tools/price.py": INLINE})
    monkeypatch.setattr(SessionStore, "claim_manifest", flaky)
    session = world.session()
    world.model.script(call("price"), "45.")
    await session.ask("A bleed?")
    assert not failures
    await until(lambda: are_listed(world, 1))
    assert "1 of 1 sessions" in (await cli("replay", "--check")).out


async def test_a_session_replays_exactly_at_any_moment_of_a_busy_turn(world):
    slow = story.AGENT["tools/price.py"].replace("return", "__import__('time').sleep(0.05); return")
    await world.start({**story.AGENT, "tools/price.py": slow}, roll_at=60)
    session = world.session()
    world.model.script(
        *([call("price", job="a"), call("price", job="b"), call("remember", note="c")] for _ in range(6))
    )
    turn = asyncio.create_task(session.ask("Go"))
    await until(lambda: world.model.requests)
    while True:
        await session.notify("tick", wake=False)
        recording = await read_session(world.client, session.id, runs=True)
        assert await replay(recording) == []
        if turn.done() and len(recording.runs) > 1:
            break
    assert turn.result().status == "completed"


async def test_runs_that_temporal_has_deleted_come_from_the_store(world, monkeypatch):
    await world.start(story.AGENT, roll_at=30)
    session = world.session()
    await story.rolled(session, world.model)
    await session.end()
    whole = await read_session(world.client, session.id, runs=True)

    async def deleted(*_):
        return None  # A real deletion takes Temporal some twenty seconds.

    monkeypatch.setattr(capture, "_from_temporal", deleted)
    kept = await read_session(world.client, session.id, runs=True)
    assert len(kept.runs) == len(whole.runs) > 2
    assert (kept.events, kept.gaps, await replay(kept)) == (whole.events, [], [])


async def test_a_session_replays_with_no_worker(live, cli, monkeypatch):
    await live.start(story.AGENT)
    session = live.session()
    await session.ask("Is anybody there?")
    await until(lambda: are_listed(live, 1))
    await live.stop()
    # Temporal goes on listing the worker, so a query has to time out.
    monkeypatch.setattr(link, "WORKER_PATIENCE", 0)
    monkeypatch.setattr(link, "QUERY_SECONDS", 0.3)
    checked = await cli("replay", "--check")
    assert "no log to compare with" in checked.err
    result = await cli("replay", session.id)
    assert "> Is anybody there?" in result.out and "No worker answered" in result.err


async def test_an_encrypted_session_is_exported_to_a_private_file_that_needs_no_key(
    live, cli, monkeypatch, tmp_path
):
    live.settings.encryption_keys = [KEY]
    monkeypatch.setenv("FREEWHEEL_ENCRYPTION_KEYS", KEY)
    await live.start(story.AGENT, roll_at=30)
    session = live.session()
    await story.rolled(session, live.model)
    history = (await live.client.temporal.get_workflow_handle(session.id).fetch_history()).to_json()
    (tmp_path / "run.json").write_text(history)
    await cli("replay", "run.json")
    assert "Note these parts" in (await cli("replay", session.id)).out
    exported = await cli("sessions", "export", session.id)
    assert "not encrypted" in exported.err
    assert "--force" in (await cli("sessions", "export", session.id, status=1)).err
    for place, words in {"-": "not to stdout", "exports/": "no folder exports/"}.items():
        assert words in (await cli("sessions", "export", session.id, "-o", place, status=1)).err

    monkeypatch.delenv("FREEWHEEL_ENCRYPTION_KEYS")
    file = tmp_path / f"{session.id}.freewheel.gz"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert b"not encrypted" in gzip.decompress(file.read_bytes())[:100]
    recording = await read_file(file)
    assert (recording.events, await replay(recording)) == (await log_of(session), [])
    assert "is encrypted. Set FREEWHEEL_ENCRYPTION_KEYS" in (await cli("replay", "run.json", status=1)).err


async def test_the_gate_names_the_open_session_that_new_code_would_change(live, cli, monkeypatch):
    await live.start(story.AGENT, roll_at=30)
    plain, asking = live.session(), live.session()
    await plain.ask("Hello")
    await story.rolled(asking, live.model)
    await until(lambda: are_listed(live, 2))
    passed = await cli("replay", "--check")
    assert "2 of 2 sessions" in passed.out
    # A closed run is never replayed by a worker, so only what the open one holds can strand the session.
    record = Ledger.record

    def reworded(ledger, event):
        if event.type == "message.received" and event.text in ("Book Tuesday", "Hello"):
            event.text += "!"
        record(ledger, event)

    monkeypatch.setattr(Ledger, "record", reworded)
    failed = await cli("replay", "--check", status=1)
    assert f"{plain.id} diverges at event 3" in failed.out and '+  "text": "Hello!"' in failed.out
    assert asking.id not in failed.out
    assert f"{asking.id} diverges at event 3" in (await cli("replay", "--check", asking.id, status=1)).out
