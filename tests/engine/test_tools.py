"""Tool calls in a session: results, errors, order, state and effects."""

import asyncio

import pytest
import structlog

from freewheel.errors import Refused
from freewheel.testing import call
from tests.conftest import log_of, next_event, until
from tests.engine.conftest import CUSTOMER, STAFF, assert_alive, histories, sent, tool_file


async def test_invalid_arguments_go_back_to_the_model_and_nothing_runs(desk):
    await desk.start()
    desk.model.script([call("charge", cents="lots"), call("chrage")], call("charge", cents=5), "Done.")

    turn = await desk.session().ask("Pay")

    assert [c.status for c in turn.calls] == ["output-error", "output-error", "output-available"]
    assert "cents" in turn.calls[0].error and "charge" in turn.calls[1].error
    assert desk.traced("charge") == [[5]]


async def test_two_writes_in_one_step_both_survive_and_a_tool_that_raises_writes_nothing(desk):
    await desk.start()
    session = desk.session()
    desk.model.script([call("add", item="a"), call("add", item="b", fail=True), call("add", item="c")], "Ok.")

    turn = await session.ask("Add them")

    assert await session.state() == {"basket": ["a", "c"]}
    assert "AssertionError" in turn.calls[1].error
    assert "private detail" not in sent(desk.model) + str(await log_of(session))


async def test_a_tool_that_fails_for_good_runs_once_and_a_retryable_one_runs_again(desk):
    flaky = tool_file(
        "def find(ctx: ToolContext, again: bool)",
        "trace('find', again)",
        "if ctx.attempt < 3: raise ToolError('No such order', retryable=again)",
        "return {'error': 'returned, not raised'}",
    )
    await desk.start({"tools/find.py": flaky})
    desk.model.script([call("find", again=False), call("find", again=True)], "Ok.")

    turn = await desk.session().ask("Find it")

    assert desk.traced("find") == [[False], [True], [True], [True]]
    assert [(c.status, c.attempts) for c in turn.calls] == [("output-error", 1), ("output-available", 3)]
    assert "No such order" in sent(desk.model)


async def test_neighbouring_reads_run_together_and_writes_wait_their_turn(desk):
    await desk.start()
    desk.model.script([*[call("peek", wait="all")] * 3, call("charge", cents=1), call("peek")], "Ok.")
    asking = asyncio.create_task(desk.session().ask("Go"))

    await until(lambda: len(desk.traced("peek")) == 3)
    assert desk.traced("charge") == []
    desk.open_gate("all")

    assert [c.output for c in (await asking).calls if c.name == "peek"] == [[], [], [], ["paid 1"]]


async def test_a_3_mb_result_runs_once_is_shortened_for_the_model_and_stays_whole(desk):
    await desk.start()
    session = desk.session()
    desk.model.script(call("peek", size=3_000_000), "That's a lot.")

    turn = await session.ask("Look")

    assert turn.calls[0].output == "x" * 3_000_000
    assert len(desk.traced("peek")) == 1
    assert "shortened" in sent(desk.model) and len(sent(desk.model)) < 60_000
    await desk.restart()
    await assert_alive(desk, session)
    assert desk.model.requests[-1]["messages"][:3] == desk.model.requests[-2]["messages"]


async def test_large_state_and_input_enter_history_at_most_once(desk):
    await desk.start()
    session = desk.session()
    desk.model.script(
        call("add", item="ab", times=500_000), *[call("peek", wait="", size=1)] * 5, call("peek"), "Ok."
    )

    turn = await session.ask("Fill it")

    assert turn.calls[-1].output == (await session.state())["basket"] == ["ab" * 500_000]
    (history,) = await histories(desk, session)
    assert sum(event.ByteSize() for event in history.events) < 60_000


async def test_an_inline_tool_that_overruns_goes_on_remotely_and_runs_once(desk):
    slow = tool_file(
        "def slow()",
        "trace('slow')",
        "time.sleep(1.5)",
        "return 'done'",
        options="effect='read', inline=True",
    )
    await desk.start({"tools/slow.py": slow})
    desk.model.script(call("slow"), "Ok.")

    turn = await desk.session().ask("Go")

    assert (turn.calls[0].output, turn.calls[0].attempts, desk.traced("slow")) == ("done", 1, [[]])


async def test_a_blocked_tool_loop_makes_no_call_retry_or_go_unknown(desk):
    await desk.start(
        {
            "tools/block.py": tool_file(
                "async def block()", "trace('block')", "time.sleep(10)", "return 'done'"
            ),
            "tools/quick.py": tool_file(
                "async def quick()", "trace('quick')", "return 'done'", options="timeout=2"
            ),
            "tools/light.py": tool_file(
                "async def light()", "return 'done'", options="effect='read', inline=True"
            ),
        }
    )
    desk.model.respond = lambda said: "Ok." if said.results else call(said.user_text)
    first = asyncio.create_task(desk.session().ask("block"))
    await until(lambda: desk.traced("block"))

    turns = await asyncio.gather(first, desk.session().ask("quick"), desk.session().ask("light"))

    assert [(t.calls[0].output, t.calls[0].attempts) for t in turns] == [("done", 1)] * 3
    assert desk.traced("block") == desk.traced("quick") == [[]]


async def test_a_call_that_times_out_is_unknown_until_its_outcome_arrives(desk):
    late = tool_file("def wire()", "trace('wire')", "gate('wire')", "return 'sent'", options="timeout=0.3")
    await desk.start({"tools/wire.py": late})
    session = desk.session()
    desk.model.script(call("wire"), "I can't tell.", "It went through.")

    turn = await session.ask("Wire it")
    assert turn.calls[0].unknown and (await session.info()).needs == ["unknown"]
    seq = (await session.standing()).seq
    desk.open_gate("wire")

    assert (await next_event(session, "turn.ended", seq)).text == "It went through."
    assert "sent" in sent(desk.model) and desk.traced("wire") == [[]]
    assert (await session.info()).needs == []


async def test_an_unknown_outcome_outlasts_the_end_of_its_session(desk):
    await desk.start(
        {"tools/wire.py": tool_file("def wire()", "gate('wire')", "return 'sent'", options="timeout=0.3")}
    )
    session = desk.session()
    desk.model.script(call("wire"), "I can't tell.")
    await session.ask("Wire it")

    await session.end()
    info = await session.info()
    assert (info.ended, info.running, info.needs) == (True, True, ["unknown"])
    desk.open_gate("wire")

    await asyncio.wait_for(desk.client.temporal.get_workflow_handle(session.id).result(), 30)
    assert (await log_of(session, "call.finished"))[-1].output.value == "sent"


async def test_staff_record_what_became_of_an_unknown_call(desk):
    await desk.start({"tools/wire.py": tool_file("def wire()", "gate('never')", options="timeout=0.2")})
    session = desk.session(CUSTOMER)
    desk.model.script(call("wire"), "I can't tell.", "Staff say it went through.")
    unknown = (await session.ask("Wire it")).calls[0]

    with pytest.raises(Refused, match="staff"):
        await session.resolve(unknown.id, "sent")
    with pytest.raises(Refused, match="either output"):
        await session.resolve(unknown.id, caller=STAFF)
    with pytest.raises(Refused, match="either output"):
        await session.resolve(unknown.id, "sent", error="It bounced.", caller=STAFF)
    handle = desk.client.temporal.get_workflow_handle(session.id)
    await handle.signal("resolve", {"call_id": unknown.id, "caller": STAFF.model_dump()})
    assert "either output" in (await log_of(session, "input.rejected"))[-1].reason
    await session.resolve(unknown.id, {"reference": 77}, caller=STAFF)

    resolved = (await log_of(session, "call.finished"))[-1]
    assert (resolved.by, resolved.output.value) == (STAFF, {"reference": 77})
    await next_event(session, "turn.ended", resolved.seq)
    assert "77" in sent(desk.model)
    with pytest.raises(Refused, match="no call"):
        await session.resolve(unknown.id, error="It bounced.", caller=STAFF)


async def test_an_unknown_call_can_have_taken_effect_with_no_output(desk):
    await desk.start({"tools/wire.py": tool_file("def wire()", "gate('never')", options="timeout=0.2")})
    session = desk.session()
    desk.model.script(call("wire"), "I can't tell.")
    unknown = (await session.ask("Wire it")).calls[0]

    await session.resolve(unknown.id, None, caller=STAFF)

    resolved = (await log_of(session, "call.finished"))[-1]
    assert (resolved.status, resolved.output.value) == ("output-available", None)


async def test_activities_have_summaries_and_logs_have_ids_but_no_text(desk):
    await desk.start()
    session = desk.session()
    desk.model.script(call("peek"), "A private reply.")
    with structlog.testing.capture_logs() as lines:
        await session.ask("A private question")

    assert {"event": "turn ended", "session": session.id, "turn": 1}.items() <= lines[-1].items()
    assert "private" not in str(lines)
    (history,) = await histories(desk, session)
    summaries = [
        e.user_metadata.summary.data.decode()
        for e in history.events
        if e.HasField("activity_task_scheduled_event_attributes")
    ]
    assert summaries == ['"turn 1: model step 1"', '"peek {}"', '"turn 1: model step 2"']

    await desk.restart()
    with structlog.testing.capture_logs() as lines:
        await session.state()
    assert lines == []
