"""The chat, through pipes and in a terminal."""

import re

from freewheel.testing import Failure, Reply, call
from tests.cli.terminals import ALT_ENTER, CTRL_C, CTRL_D, ESCAPE
from tests.cli.test_drawing import HOSTILE
from tests.conftest import log_of, next_event, until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


async def test_a_call_is_two_lines_and_state_is_a_command_away(cli, counter, ticket):
    counter.model.script(call("add", item="bell"), "Added **one**.")
    chat = await cli("chat", ticket, stdin="/state\nA bell\n/state\n/help\n/quit\nnever sent\n")
    assert "No slot has been written yet" in chat.out
    assert '> A bell\n  ▸ add item="bell"\n    ↳ bell\n● Added one.\n' in chat.out
    assert re.search(r'"basket": \[\s+"bell"', chat.out)
    assert "/new" in chat.out and "/staff" not in chat.out and "never sent" not in chat.out


async def test_only_a_command_answers_a_request(cli, counter, ticket):
    counter.model.script(
        [call("order", item="saddle")],
        "Please confirm.",
        "Still open.",
        call("order", item="pump"),
        "And this?",
    )
    asked = await cli("chat", ticket, stdin="A saddle\nyes, approve\nA pump\n/approve\n", status=1)
    saddle, pump = re.findall(r"Approval (req_\d+)", asked.out)
    assert f"Say which one to approve: {saddle}, {pump}" in asked.out and "ordered" not in asked.out

    counter.model.script("No pump.", "On its way.")
    answered = await cli("chat", ticket, stdin=f"/deny {pump} too dear\n/approve\n")
    assert f"Resumed session {ticket}" in answered.out and "Denied: too dear" in answered.out
    assert "ordered saddle" in answered.out and "ordered pump" not in answered.out


async def test_a_question_is_answered_by_a_choice_or_its_number(cli, counter, ticket):
    ask = call("ask_question", question="How many?", choices=["2", "1", "a dozen"])
    counter.model.script(ask, ask, "Done.")
    await cli("chat", ticket, stdin="Spokes\n/answer 3\n/answer 1\n")
    closed = await log_of(counter.client.session(ticket), "request.closed")
    assert [event.text for event in closed] == ["a dozen", "1"]


async def test_a_failed_turn_says_why_and_is_retried(cli, counter):
    counter.model.script(Failure(401, "authentication_error", "bad key"), "Back.")
    chat = await cli("chat", stdin="Hello\n/retry\n", status=1)
    assert re.search(r"The turn failed.*bad key.*/retry tries again.*● Back\.", chat.out, re.DOTALL)


async def test_mistyped_commands_are_explained_and_never_sent(cli, counter, ticket):
    lines = ["/stat", "/approve", "/retry", "/attach nothing.png", "/staff approve", "//etc/hosts is a file"]
    chat = await cli("chat", ticket, stdin="\n".join(lines), status=1)
    for words in (
        "Did you mean /state?",
        "No approval is open",
        "hasn't begun",
        "no file",
        "no command /staff",
    ):
        assert words in chat.out
    said = await log_of(counter.client.session(ticket), "message.received")
    assert [event.text for event in said] == ["/etc/hosts is a file"]


async def test_an_attachment_goes_with_one_message_and_new_starts_afresh(cli, counter, tmp_path, ticket):
    (tmp_path / "my bike.png").write_bytes(PNG)
    chat = await cli("chat", ticket, stdin="/attach my\\ bike.png\nLook\nAgain\n/new\nElsewhere\n")
    said = await log_of(counter.client.session(ticket), "message.received")
    assert [[file.name for file in event.attachments] for event in said] == [["my bike.png"], []]
    other = counter.client.session(re.search(r"New session (chat-\w+)", chat.out)[1])
    assert [event.text for event in await log_of(other, "message.received")] == ["Elsewhere"]


async def test_the_chat_shows_staff_replies_and_never_notes_or_a_strangers_session(cli, counter, ticket):
    await cli("send", ticket, "Hello", "--as", "ann", "--wait")
    for action in (["take-over", ticket], ["note", ticket, "a secret"], ["reply", ticket, "I'm here"]):
        await cli("sessions", *action, "--as", "sam")
    chat = await cli("chat", ticket, "--as", "ann")
    assert "sam (staff): I'm here" in chat.out and "secret" not in chat.out
    stranger = await cli("chat", ticket, "--as", "bob", status=1)
    assert "belongs to ann" in stranger.err and not stranger.out

    await cli("sessions", "end", ticket)
    assert "has ended" in (await cli("chat", ticket, stdin="More\n", status=1)).out


async def test_a_piped_chat_waits_for_a_turn_that_it_did_not_begin(cli, counter, ticket):
    counter.model.script(Reply("Worth the wait.", delay=1))
    await counter.client.session(ticket).send("Hello")
    await until(lambda: counter.model.requests)
    assert "● Worth the wait." in (await cli("chat", ticket)).out


async def test_input_in_another_encoding_is_refused_by_line(cli, counter, ticket):
    chat = await cli("chat", ticket, stdin="Hello\nCafé\n".encode("cp1252"), status=1)
    assert "Line 2 of the input isn't UTF-8" in chat.err


async def test_in_a_terminal_ctrl_c_stops_the_turn_then_clears_the_line_then_leaves(
    terminal, counter, ticket
):
    counter.model.script(Reply("Never seen.", delay=600), "Two lines.")
    chat, session = terminal("chat", ticket, env=counter.env), counter.client.session(ticket)
    await chat.sees("New session")
    await chat.says("Take your time", r"\d s · [\d,]+ tokens · Ctrl-C stops the turn")
    await until(lambda: counter.model.requests)
    chat.press(CTRL_C)
    await chat.sees("Stopped")
    assert (await next_event(session, "turn.ended")).status == "cancelled"
    await until(lambda: counter.model.abandoned)

    await chat.says(f"one{ALT_ENTER}two", "● Two lines")
    assert (await log_of(session, "message.received"))[-1].text == "one\ntwo"

    def left():
        chat.press(CTRL_C)
        return chat.process.poll() is not None

    chat.press("half a thought")
    await until(left)
    assert await chat.status() == 0
    assert len(await log_of(session, "message.received")) == 2


async def test_a_reply_streams_into_a_narrow_terminal_and_stays_text(terminal, idle, shop):
    idle.model.script(
        [HOSTILE, call("add", item=HOSTILE)], Reply(f"{HOSTILE} begun " + "and so on " * 40, fault="silent")
    )
    chat = terminal("dev", "--port", 0, "--agent", idle.agent, env=idle.env, columns=30)
    await chat.says("Go", "begun")
    chat.press(CTRL_C)
    await chat.sees(r"\(interrupted\)")
    chat.press(CTRL_D)
    assert await chat.status() == 0
    assert "[bold]" in chat.text and b"\x1b[2J" not in chat.raw
    assert not re.search("[\x00-\x07\x0e-\x1f\x9b\u202e]", ESCAPE.sub("", chat.raw.decode()))
