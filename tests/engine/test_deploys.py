"""The agent changes under live sessions, and workers stop, freeze and die."""

import asyncio
import signal
from contextlib import asynccontextmanager, suppress

import pytest
from temporalio.client import WorkflowQueryFailedError

from freewheel.authoring import load_agent
from freewheel.debugger import read_session, replay
from freewheel.testing import Reply, call, thinking
from tests.conftest import log_of, next_event, until
from tests.engine.conftest import (
    AGENT,
    DESK,
    assert_alive,
    assert_replays,
    histories,
    sent,
    settings_file,
    tool_file,
)


async def test_a_history_replays_with_tools_added_removed_and_renamed(desk):
    await desk.start()
    session = desk.session()
    desk.model.script([thinking(), call("add", item="a"), call("peek"), call("charge", cents=1)], "Ok.")
    await session.ask("Go")
    log = await log_of(session)

    await desk.restart(
        {"tools/add.py": None, "tools/charge.py": None, "tools/pay.py": AGENT["tools/charge.py"]}
    )

    assert await log_of(session) == log
    desk.model.script([call("add", item="b"), call("pay", cents=2)], "Ok.")
    assert [c.status for c in (await session.ask("Again")).calls] == ["output-error", "output-available"]
    await assert_replays(await histories(desk, session))


async def test_a_new_prompt_in_mid_turn_is_taken_up_with_thinking_in_the_transcript(desk):
    await desk.start()
    session = desk.session()
    desk.model.script(
        [thinking(), "One."], [thinking(), call("peek", wait="deploy")], [thinking(), call("peek")], "Two."
    )
    await session.ask("First")
    asking = asyncio.create_task(session.ask("Second"))
    await until(lambda: desk.traced("peek"))

    desk.write({"instructions.md": "You are new.", **settings_file("model='claude-haiku-5-5'")})
    await desk.plugin.reload(load_agent(desk.agent))
    desk.open_gate("deploy")

    assert (await asking).text == "Two."
    last = desk.model.requests[-1]
    assert "You are new." in str(last["system"]) and last["model"] == "claude-haiku-5-5"
    assert sent(desk.model).count('"type": "thinking"') == 1

    await desk.restart({"instructions.md": "You answer for a shop.", "agent.py": None})
    await assert_alive(desk, session)


async def test_state_takes_defaults_or_a_migration_or_stays_untouched(desk):
    def slot(fields, options=""):
        model = f"from pydantic import BaseModel\nclass Card(BaseModel):\n    {fields}\n"
        return {
            "lib/desk.py": f"{DESK}\n{model}\nbasket = define_state('card', Card{options})".replace(
                'basket = define_state("basket", list[str])', ""
            )
        }

    keep = tool_file(
        "def keep()",
        "basket.update(lambda card: card.model_copy(update={'name': 'Trucker'}))",
        options="effect='state'",
    )
    await desk.start({**slot("name: str = ''"), "tools/keep.py": keep})
    session = desk.session()
    desk.model.respond = lambda said: "Ok." if said.results else call(said.user_text)
    await session.ask("keep")

    await desk.restart(slot("name: str = ''; size: int = 56"))
    assert (await session.ask("peek")).calls[0].output == {"name": "Trucker", "size": 56}

    await desk.restart(slot("label: str = ''"))
    assert (await session.ask("keep")).calls[0].status == "output-error"
    assert await session.state() == {"card": {"name": "Trucker"}}

    await desk.restart(
        slot("label: str = ''", ", version=2, migrate=lambda value, version: {'label': value['name']}")
    )
    assert (await session.ask("peek")).calls[0].output == {"label": "Trucker"}


async def test_a_killed_worker_loses_no_turn_and_repeats_no_effect(desk, workers):
    """Four sessions, each at another point when the worker dies."""
    first = await workers.start()
    streaming, charging, booking, waiting = (desk.session() for _ in range(4))
    desk.model.script(call("order", item="pump"), "Sign off, please.")
    (request,) = (await waiting.ask("Order it")).requests
    slow = [Reply("word " * 1000, tokens_per_second=5)]
    asks = {"charge": call("charge", cents=5, wait="never"), "book": call("book", wait="again")}
    desk.model.respond = lambda said: (
        "Ok."
        if said.results
        else asks.get(said.user_text) or (slow.pop() if slow and said.user_text == "talk" else "Ok.")
    )
    turns = [
        asyncio.create_task(s.ask(text))
        for s, text in [(streaming, "talk"), (charging, "charge"), (booking, "book")]
    ]
    await until(lambda: desk.traced("charge") and desk.traced("book") and not slow)
    await workers.start()

    first.kill()
    first.wait()
    desk.open_gate("again")

    talked, charged, booked = await asyncio.gather(*turns)
    assert (talked.status, talked.text) == ("completed", "Ok.")
    assert charged.calls[0].unknown and desk.traced("charge") == [[5]]
    assert any("outcome is unknown" in str(body) for body in desk.model.requests)
    assert (await charging.info()).needs == ["unknown"]
    (key, first_attempt), (same_key, second_attempt) = desk.traced("book")
    assert (booked.calls[0].output, key, first_attempt, second_attempt) == ("booked", same_key, 1, 2)
    assert (await waiting.approve(request.id)).calls[0].output == "ordered pump"
    for session in (streaming, charging, booking):
        await assert_alive(desk, session)


async def test_sigterm_lets_a_running_call_finish_and_is_not_a_cancel(desk, workers):
    first = await workers.start()
    session = desk.session()
    desk.model.script(call("charge", cents=5, wait="drain"), "Paid.")
    asking = asyncio.create_task(session.ask("Pay"))
    await until(lambda: desk.traced("charge"))
    await workers.start()

    first.terminate()
    await asyncio.sleep(1)
    desk.open_gate("drain")

    turn = await asking
    assert (turn.text, turn.calls[0].output) == ("Paid.", {"charged": 5, "told": False})
    assert await asyncio.to_thread(first.wait, 40) == 0


async def test_a_frozen_worker_reports_its_outcome_when_it_wakes(desk, workers):
    first = await workers.start()
    session = desk.session()
    desk.model.script(call("charge", cents=5, wait="thaw"), "I can't tell.", "It went through.")
    asking = asyncio.create_task(session.ask("Pay"))
    await until(lambda: desk.traced("charge"))
    await workers.start()

    first.send_signal(signal.SIGSTOP)
    assert (await asking).calls[0].unknown
    seq = (await session.standing()).seq
    desk.open_gate("thaw")
    first.send_signal(signal.SIGCONT)

    assert (await next_event(session, "turn.ended", seq)).text == "It went through."
    assert desk.traced("charge") == [[5]] and await session.state() == {"basket": ["paid 5"]}


async def test_an_attempt_that_starts_after_its_verdict_does_not_run(desk, workers):
    """The worker freezes before the tool's body, and wakes when another has run the call."""
    checked = tool_file(
        "def wire(cents: Annotated[int, AfterValidator(pause)], ctx: ToolContext)",
        "trace('wire', ctx.attempt)",
    ).replace("@tool", PAUSE + "@tool")
    desk.write({"tools/wire.py": checked})
    first = await workers.start()
    session = desk.session()
    desk.model.script(call("wire", cents=5), "Sent.")
    asking = asyncio.create_task(session.ask("Pay"))
    await until(lambda: desk.traced("checking"))
    await workers.start()

    first.send_signal(signal.SIGSTOP)
    desk.open_gate("check")
    turn = await asking
    first.send_signal(signal.SIGCONT)
    await until(lambda: [first.pid] in desk.traced("checked"))
    first.terminate()
    await asyncio.to_thread(first.wait, 40)

    assert (turn.calls[0].status, turn.calls[0].unknown) == ("output-available", False)
    assert len(desk.traced("wire")) == 1 and desk.traced("wire") != [[1]]


PAUSE = """
from typing import Annotated
from pydantic import AfterValidator

def pause(value):
    trace('checking')
    gate('check')
    trace('checked', os.getpid())
    return value

"""


@asynccontextmanager
async def queried(world, session):
    async def keep_looking():
        while True:
            with suppress(WorkflowQueryFailedError):  # The run is still opening.
                await world.client.temporal.get_workflow_handle(session.id).query("state")

    looking = [asyncio.create_task(keep_looking()) for _ in range(3)]
    try:
        yield
    finally:
        for task in looking:
            task.cancel()
        await asyncio.gather(*looking, return_exceptions=True)


async def test_queries_that_cut_in_on_inline_tools_leave_a_log_that_replays_the_same(desk):
    await desk.start()
    session, replies = desk.session(), asyncio.Queue()
    desk.model.respond = lambda said: "Ok." if said.results else reply_when_told()

    async def reply_when_told():
        while replies.empty():
            await asyncio.sleep(0.005)
        return replies.get_nowait()

    await session.wait(await session.notify("news", wake=False))
    async with queried(desk, session):
        for _ in range(12):
            sent_id = await session.send("Go")
            await session.wait(await session.notify("news", wake=False))  # A task that issues no command.
            replies.put_nowait(call("add", item="bell"))
            await session.wait(sent_id)
    live = await log_of(session)

    await desk.restart()

    assert await log_of(session) == live


async def test_a_query_that_cuts_in_on_the_opening_of_a_run_leaves_a_log_that_replays_the_same(desk):
    nap = tool_file("def nap(seconds: float)", "time.sleep(seconds)", options="effect='read', inline=True")
    await desk.start({"tools/nap.py": nap}, roll_at=4)
    session = desk.session()
    desk.model.script(*([call("nap", seconds=0.02), call("nap", seconds=0.08)] for _ in range(12)), "Ok.")

    await session.wait(await session.notify("news", wake=False))
    async with queried(desk, session):
        await session.ask("Go")

    recording = await read_session(desk.client, session.id, runs=True)
    assert len(recording.runs) > 3
    assert await replay(recording) == []


async def is_idle(world, session):
    found = await world.client.temporal.get_workflow_handle(session.id).describe()
    return not found.raw_description.HasField("pending_workflow_task")


@pytest.mark.parametrize("cancelled", [False, True])
async def test_inputs_that_started_nothing_keep_their_times_when_a_new_worker_is_asked(desk, cancelled):
    await desk.start()
    session = desk.session()
    await session.ask("Hello")
    for count in (1, 2, 3):
        for _ in range(count):
            await session.notify("news", wake=False)
            await until(lambda: is_idle(desk, session))
        if cancelled:  # A step that is cancelled in the task that asked for it never reaches Temporal.
            await desk.stop()
            await session.send("Never mind")
            await desk.client.temporal.get_workflow_handle(session.id).signal("cancel_turn")
            await desk.start()
        await until(lambda: is_idle(desk, session))
        before = await log_of(session)

        await desk.restart()
        await session.ask("Any news?")

        assert (await log_of(session))[: len(before)] == before
