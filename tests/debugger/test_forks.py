import asyncio

import pytest

from freewheel.debugger import fork, forks, read_session, replay
from freewheel.errors import AgentError, Refused, SessionNotFound, StoreError
from freewheel.store import SessionStore
from freewheel.testing import call, thinking
from tests.compatibility import story
from tests.conftest import log_of, next_event, until

PAY = '''
    from pathlib import Path
    from freewheel import tool

    @tool(effect="idempotent")
    def pay() -> str:
        """Take the payment."""
        Path(__file__).parent.parent.with_name("paid").touch()
        return "Paid"
'''


async def answered(session):
    """The end of the turn that a fork began with."""
    return await next_event(session, "turn.ended", (await session.standing()).fork.seq)


@pytest.fixture
async def origin(world):
    await world.start({**story.AGENT, "tools/pay.py": PAY})
    session = world.session(story.OWNER)
    world.model.script([thinking(), call("remember", note="spoke ", times=3000)], [thinking(), "Noted."])
    await session.ask("First")
    await session.ask("Second")
    return session


async def test_a_fork_at_every_event_answers_with_the_state_of_that_point(world):
    await world.start(story.AGENT)
    session = world.session(story.OWNER)
    batch = [call("price", job="bleed"), call("remember", note="a"), call("book", day="Monday")]
    world.model.script([thinking(), *batch], [thinking(), "Please approve."])
    (request,) = (await session.ask("Do it all")).requests
    await session.deny(request.id)
    await session.end()
    original = await read_session(world.client, session.id)

    async def try_at(seq):
        forked = await fork(world.client, session.id, seq)
        turn = await forked.ask(f"Fork {seq}", queue=True)
        assert (turn.status, turn.text, turn.requests) == ("completed", f"Fork {seq}", [])
        assert await forked.state() == original.state_at(seq)

    for start in range(0, original.head, 8):
        await asyncio.gather(*(try_at(event.seq) for event in original.events[start : start + 8]))
    assert await log_of(session) == original.events


async def test_a_fork_at_an_unanswered_message_answers_it_or_its_replacement(world, origin):
    asked = (await log_of(origin, "message.received"))[-1].seq
    for at in (asked, asked + 1, asked + 2):
        assert (await answered(await fork(world.client, origin.id, at))).text == "Second"
        assert (await answered(await fork(world.client, origin.id, at, message="Other"))).text == "Other"
        sent = str(world.model.requests[-1]["messages"])
        assert "First" in sent and "Second" not in sent
    await answered(await fork(world.client, origin.id, asked + 3, message="Third"))
    assert "Second" in str(world.model.requests[-1]["messages"])


async def test_a_fork_has_its_own_model_instructions_and_blobs(world, origin, monkeypatch):
    monkeypatch.setattr(forks, "SEGMENT_EVENTS", 4)
    head, state = (await origin.standing()).seq, await origin.state()
    forked = await fork(world.client, origin.id, head, model="claude-haiku-5-5", instructions="Be curt.")
    await origin.ask("Unchanged?")
    assert world.model.requests[-1]["system"].startswith("You answer for a shop.")
    await (await world.client.store()).session(origin.id).erase()

    await forked.ask("And now?")
    sent = world.model.requests[-1]
    assert (sent["model"], sent["system"][:8]) == ("claude-haiku-5-5", "Be curt.")
    assert await forked.state() == state
    info = await forked.info()
    assert (info.origin, info.owner) == (origin.id, story.OWNER)
    recording = await read_session(world.client, forked.id, runs=True)
    assert (recording.gaps, await replay(recording)) == ([], [])


async def test_a_fork_can_be_read_as_soon_as_it_is_made(world, origin):
    head, state = (await origin.standing()).seq, await origin.state()

    async def state_of_a_fork():
        return await (await fork(world.client, origin.id, head)).state()

    assert await asyncio.gather(*(state_of_a_fork() for _ in range(8))) == [state] * 8


async def test_a_fork_cannot_harm_the_world(world, origin):
    remind = call("follow_up", action="set", minutes=600, note="Check")
    world.model.script([remind, call("book", day="Monday")], "Please approve.")
    await origin.ask("Book Monday")
    forked = await fork(world.client, origin.id, (await origin.standing()).seq)
    standing = await forked.standing()
    assert (standing.requests, standing.timers) == ({}, {})
    assert len((await origin.standing()).requests) == 1

    world.model.script(call("pay"), "It needs approval.")
    (request,) = (await forked.ask("Pay")).requests
    assert not (world.directory / "paid").exists()
    await forked.approve(request.id)
    assert (world.directory / "paid").exists()
    await forked.end()
    assert await log_of(forked, "hook.ran") == []


async def test_a_forks_subagent_cannot_harm_the_world_either(world, origin):
    await world.restart({"subagents/buyer/tools/pay.py": PAY})
    forked = await fork(world.client, origin.id, (await origin.standing()).seq)
    world.model.script(call("buyer", task="Pay"), call("pay"), "It waits.", "It waits.")
    (request,) = (await forked.ask("Have the buyer pay")).requests
    assert request.tool == "pay" and not list(world.directory.rglob("paid"))


async def test_a_fork_that_was_cut_short_is_no_session_until_it_is_made_again(world, origin, monkeypatch):
    monkeypatch.setattr(forks, "SEGMENT_EVENTS", 4)
    name, head, put_events = f"{origin.id}-copy", (await origin.standing()).seq, SessionStore.put_events

    async def crash(files, events):
        if await files.segments():
            raise StoreError("The disk is full.")
        await put_events(files, events)

    with monkeypatch.context() as broken, pytest.raises(StoreError):
        broken.setattr(SessionStore, "put_events", crash)
        await fork(world.client, origin.id, head, name)
    with pytest.raises(Refused, match="never finished"):
        await world.client.session(name).send("Pay")
    raw = await world.client.temporal.start_workflow(
        "FreewheelSession", id=name, task_queue=world.settings.task_queue
    )

    async def has_failed():
        return (await raw.describe()).status.name == "FAILED"

    await until(has_failed)
    with pytest.raises(Refused, match="already"):
        await fork(world.client, origin.id, head - 5, name)
    forked = await fork(world.client, origin.id, head, name)
    assert (await forked.ask("Hello")).text == "Hello"
    assert await forked.state() == await origin.state()


async def test_a_fork_that_is_refused_leaves_nothing(world, origin):
    taken = await fork(world.client, origin.id, 3)
    await answered(taken)
    for new_id in (origin.id, taken.id):
        with pytest.raises(Refused, match="already"):
            await fork(world.client, origin.id, 3, new_id)
    with pytest.raises(Refused, match="is blank"):
        await fork(world.client, origin.id, 3, "unmade", message=" ")
    with pytest.raises(AgentError, match="doesn't name a provider"):
        await fork(world.client, origin.id, 3, "unmade", model="sonnet")
    with pytest.raises(SessionNotFound):
        await fork(world.client, "nobody", 3, "unmade")
    world.model.script(call("buyer", task="A chain"), "Here.", "Found.")
    (delegated,) = (await origin.ask("A chain?")).calls
    with pytest.raises(Refused, match="Fork its parent"):
        await fork(world.client, delegated.child, 3, "unmade")
    assert await (await world.client.store()).session("unmade").is_empty()


async def test_the_command_shows_the_forks_first_turn(live, origin, cli, tmp_path):
    (tmp_path / "curt.md").write_bytes("\ufeffBe curt.\r\nVery.\r\n".encode())
    live.model.script(call("pay"), "That needs approval.")
    name = f"{origin.id}-try"
    result = await cli(
        "fork", origin.id, "--at", 3, "--as", name, "--message", "Pay", "--instructions", "curt.md"
    )
    assert "That needs approval." in result.out and f"sessions approve {name} req_" in result.out
    assert live.model.requests[-1]["system"].startswith("Be curt.\nVery.\n")
    idle = await cli("fork", origin.id, "--at", (await origin.standing()).seq, "--json")
    assert '"turn": null' in idle.out
