"""`freewheel send` and `freewheel sessions`: every action, from the command line."""

import asyncio
import json
import re
import shlex

from freewheel.testing import Failure, Reply, call
from tests.cli.test_drawing import CONTROL, HOSTILE
from tests.conftest import log_of, next_event, until

FILE = 'from freewheel import tool\n@tool\ndef file():\n    "File."\n    return "filed"'
BAD_KEY = Failure(401, "authentication_error", "bad key")


def offered(text, action):
    """The arguments of the command that was printed for an action."""
    return shlex.split(re.search(rf"freewheel (sessions {action} .*)", text)[1])


async def test_send_prints_only_the_reply_and_a_repeated_id_is_one_turn(cli, counter, ticket):
    counter.model.script(call("add", item="bell"), "Added.")
    first = await cli("send", ticket, "A bell", "--wait", "--id", "m1")
    assert first.out == "Added.\n" and f"Began the session {ticket}" in first.err
    again = (await cli("send", ticket, "A bell", "--wait", "--id", "m1", "--json")).json
    assert (again["status"], again["text"], again["calls"][0]["output"]) == ("completed", "Added.", "bell")
    assert (await cli("sessions", "state", ticket)).json == {"basket": ["bell"]}
    assert (await cli("sessions", "state", ticket, "basket")).json == ["bell"]


async def test_a_message_sent_with_no_worker_is_answered_by_the_next_one(cli, idle, ticket, monkeypatch):
    monkeypatch.setattr("freewheel.cli.reach.GRACE_SECONDS", 0.1)
    sent = await cli(
        "send", ticket, "--json", "--as", "ann", "--attribute", "vip=false", stdin="\ufeffOne\r\nTwo\r\n"
    )
    assert "No worker is running" in sent.err
    for action in ("show", "state", "events"):
        assert "can't be read without one" in (await cli("sessions", action, ticket, status=1)).err
    await idle.start()
    session = idle.client.session(ticket)
    assert (await session.wait(sent.json["id"])).status == "completed"
    [message] = await log_of(session, "message.received")
    assert (message.text, message.by.attributes) == ("One\nTwo", {"vip": False})


async def test_the_printed_commands_settle_requests_whatever_the_session_is_called(cli, counter, ticket):
    name = f"-it's $(mine) {ticket}"
    counter.model.script(call("order", item="pump"), "Confirm?", "Ordered.")
    asked = await cli("send", "--wait", "--as", "ann", "--", name, "A pump")
    assert "One pump" in asked.err
    assert (await cli(*offered(asked.err, "approve"))).out == "Ordered.\n"
    assert "req_" in (await cli(*offered(asked.err, "deny"), status=1)).err

    counter.model.script(call("refund"), "Staff decide.", "Sorry.")
    await cli("send", "--wait", "--", name, "Money back")
    deny = offered((await cli("sessions", "show", "--", name)).out, "deny")
    assert "Only staff" in (await cli(*deny[:2], *deny[4:], status=1)).err
    assert (await cli(*deny[:2], "--note", "Too late", *deny[2:])).out == "Sorry.\n"

    counter.model.script(call("ask_question", question="Colour?", choices=["red"]), "Red it is.")
    answer = offered((await cli("send", "--wait", "--", name, "Paint")).err, "answer")
    assert "red" in (await cli(*answer, status=1)).err
    assert (await cli(*answer[:-1], "red")).out == "Red it is.\n"
    closed = await log_of(counter.client.session(name), "request.closed")
    assert [(event.decision, event.text) for event in closed] == [
        ("approved", ""),
        ("denied", "Too late"),
        ("answered", "red"),
    ]


async def test_staff_take_over_write_and_hand_back(cli, counter, ticket):
    await cli("send", ticket, "Hello", "--as", "ann", "--wait")
    await cli("sessions", "take-over", ticket, "--as", "sam", "--reason", "A complaint")
    assert "waits for a person" in (await cli("send", ticket, "Anyone?", "--wait")).err
    await cli("sessions", "reply", ticket, "-", "--as", "sam", stdin="Sam here\n")
    await cli("sessions", "note", ticket, "Give her a bell", "--as", "sam")
    shown = (await cli("sessions", "show", ticket)).out
    for words in (
        "sam (staff): Sam here",
        "Note by sam: Give her a bell",
        "sam holds the session. A complaint",
    ):
        assert words in shown
    assert len(counter.model.requests) == 1
    await cli(*offered(shown, "hand-back"))
    await cli("send", ticket, "Thanks", "--wait")
    assert "Sam here" in str(counter.model.requests[-1]) and "her a bell" not in str(
        counter.model.requests[-1]
    )


async def test_staff_preload_state_and_record_an_unknown_outcome(cli, idle, ticket):
    wire = """
        import asyncio
        from freewheel import tool

        @tool(timeout=2)
        async def wire(cents: int):
            "Pay."
            await asyncio.sleep(600)
    """
    await idle.start({"tools/wire.py": wire})
    await cli("sessions", "set-state", ticket, "basket", '["bell"]', "--owner", "ann")
    assert "wasn't saved" in (await cli("sessions", "set-state", ticket, "basket", "7", status=1)).err
    assert "isn't bob" in (await cli("sessions", "notify", ticket, "paid", "--owner", "bob", status=1)).err
    assert (await cli("sessions", "state", ticket, "basket")).json == ["bell"]

    idle.model.script(call("wire", cents=500), "I can't tell.", "It went through.")
    await cli("send", ticket, "Pay", "--as", "ann", "--wait")
    for last in (1, 0):
        conversation = (await cli("sessions", "show", ticket, "--last", last)).out
        assert 'whether wire took effect: {"cents": 500}' in conversation
        (unknown,) = (await cli("sessions", "show", ticket, "--last", last, "--json")).json["unknown"]
        assert (unknown["name"], unknown["input"]) == ("wire", {"cents": 500})
    resolve = offered(conversation, "resolve")
    await cli(*resolve[:-1], '{"reference": 77}')
    shown = (await cli("sessions", "show", ticket, "--json")).json
    assert (shown["owner"]["id"], shown["unknown"]) == ("ann", [])
    assert [item["output"] for item in shown["items"] if item["item"] == "call"] == [{"reference": 77}]


async def test_an_event_wakes_the_session_unless_told_not_to(cli, counter, ticket):
    counter.model.script("It's ready.")
    await cli("sessions", "notify", ticket, "part_arrived", "--no-wake", "--owner", "ann")
    woken = await cli("sessions", "notify", ticket, "repair_finished", "-", "--wait", stdin='{"bike": 7}')
    assert woken.out == "It's ready.\n"
    [request] = counter.model.requests
    assert "part_arrived" in str(request) and "repair_finished" in str(request)


async def test_cancel_stops_a_turn_and_its_waiter_fails(cli, counter, ticket):
    counter.model.script(Reply("Never.", delay=600), "Second try.")
    waiter = asyncio.create_task(counter.client.session(ticket).ask("Hello"))
    await until(lambda: counter.model.requests)
    assert (await cli("sessions", "cancel", ticket)).out == "Stopped.\n"
    assert (await waiter).status == "cancelled"
    assert (await cli("sessions", "cancel", ticket)).out == "No turn is running.\n"
    assert (await cli("sessions", "retry", ticket)).out == "Second try.\n"


async def test_list_filters_by_owner_need_and_end_and_retry_all_mends_an_outage(cli, counter, ticket):
    a, b, c, d = (f"{ticket}-{letter}" for letter in "abcd")
    counter.model.script(BAD_KEY, BAD_KEY, call("order", item="pump"), "Confirm?", "Bye.")
    failed = await cli("send", a, "Hi", "--as", "ann", "--wait", status=1)
    assert "bad key" in failed.err and f"freewheel sessions retry {a}" in failed.err
    await cli("send", b, "Hi", "--as", "bob", "--wait", status=1)
    await cli("send", c, "Hi", "--as", "ann", "--wait")
    await cli("send", d, "Hi", "--wait")
    await cli("sessions", "end", d)

    async def lists(expected, *options):
        return sorted(
            each["id"][-1] for each in (await cli("sessions", "list", "--json", *options)).json
        ) == [*expected]

    # Temporal's index is a moment behind.
    await until(lambda: lists("d", "--ended"))
    await until(lambda: lists("abc", "--needs"))
    assert await lists("abcd") and await lists("abc", "--open") and await lists("ac", "--owner", "ann")
    assert await lists("ab", "--needs", "failed") and await lists("c", "--needs", "request", "handoff")
    assert await lists("a", "--owner", "ann", "--needs", "failed") and await lists("", "--owner", "' OR ''='")
    table = await cli("sessions", "list", "--limit", 1)
    assert re.fullmatch(rf"SESSION .*\n{c} +ann +open +request .*\n", table.out) and "--limit 0" in table.err

    assert sorted((await cli("sessions", "retry", "--all")).out.split()) == [a, b]
    await until(lambda: lists("", "--needs", "failed"))
    for name in (a, b):
        session = counter.client.session(name)
        retried = await next_event(session, "retry.requested")
        assert (await next_event(session, "turn.ended", retried.seq)).status == "completed"


async def test_an_ended_session_is_read_with_no_worker_and_takes_messages_once_reopened(cli, counter, ticket):
    await cli("send", ticket, "Hello", "--wait")
    await cli("sessions", "end", ticket, "--reason", "Solved")
    await counter.stop()
    assert "has ended" in (await cli("send", ticket, "More", status=1)).err
    shown = (await cli("sessions", "show", ticket)).out
    assert "> Hello" in shown and "Solved" in shown
    events = [
        json.loads(row)
        for row in (await cli("sessions", "events", ticket, "--follow", "--json")).out.splitlines()
    ]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert "session.ended" in (await cli("sessions", "events", ticket, "--after", len(events) - 1)).out

    await counter.start()
    await cli(*offered(shown, "reopen"))
    await cli("send", ticket, "More", "--wait")
    assert "Hello" in str(counter.model.requests[-1])


async def test_a_subagents_steps_nest_inside_its_call(cli, idle, ticket):
    await idle.start(
        {
            "subagents/clerk/instructions.md": "You file things.",
            "subagents/clerk/agent.py": 'from freewheel import Agent\nagent = Agent(description="Files things.")',
            "subagents/clerk/tools/file.py": FILE,
        }
    )
    idle.model.script(call("clerk", task="File it"), call("file"), "All filed.", "Done.")
    nested = '  ▸ clerk task="File it"\n      ▸ file\n        ↳ filed\n    ↳ All filed.\n'
    assert nested in (await cli("chat", ticket, stdin="Go\n")).out
    assert nested in (await cli("sessions", "show", ticket)).out
    [clerk] = [
        item for item in (await cli("sessions", "show", ticket, "--json")).json["items"] if "items" in item
    ]
    assert "filed" in [item.get("output") for item in clerk["items"]]


async def test_no_command_passes_control_characters_on(cli, counter, ticket):
    counter.model.script([call("add", item=HOSTILE), call("order", item=HOSTILE)], HOSTILE)
    results = [await cli("send", ticket, HOSTILE, "--as", HOSTILE, "--wait")]
    await until(lambda: anext(counter.client.sessions(), None))
    for command in (
        ["show", ticket],
        ["show", ticket, "--detail"],
        ["events", ticket],
        ["state", ticket],
        ["list"],
    ):
        results += [await cli("sessions", *command), await cli("sessions", *command, "--json")]
    results.append(await cli("send", ticket, "Hi", "--as", "bob", status=1))
    for result in results:
        assert "[2J" in result.out + result.err and not CONTROL.search(result.out + result.err)
    assert (await cli("sessions", "state", ticket, "basket")).json == [HOSTILE]
