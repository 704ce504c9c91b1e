"""The demo's dialogues, in real sessions, on the offline model."""

import shutil

import pytest

from agent.offline import ABILITIES, respond
from freewheel import Caller
from freewheel.errors import Refused
from freewheel.testing import Conversation
from tests.conftest import log_of, next_event
from tests.shop.calls import ROOT

CUSTOMER, STAFF = Caller(id="cust_1"), Caller(id="desk", role="staff")
SAVE = 'it\'s a Surly Disc Trucker, 700c wheels. call it "the commuter".'


@pytest.fixture
async def session(world):
    world.model.respond = respond
    await world.start(agent=ROOT / "agent")
    return world.session(CUSTOMER)


def names(turn):
    return [call.name for call in turn.calls]


async def test_a_quote_comes_from_the_catalog(world, session, tmp_path):
    for text in (
        "what's a hydraulic brake bleed run me?",
        "How much to bleed brakes?",
        "my brakes are spongy",
    ):
        turn = await session.ask(text)
        assert names(turn)[-1] == "lookup_service"
        assert "$55.00, about 40 minutes" in turn.text
    catalog = shutil.copytree(ROOT / "agent", tmp_path / "dearer") / "lib/catalog.py"
    catalog.write_text(catalog.read_text().replace("5500", "6150"))
    await world.restart(agent=tmp_path / "dearer")
    assert "$61.50" in (await session.ask("what does a brake bleed cost?")).text


async def test_the_commuter_is_recalled_after_a_restart(world, session):
    await session.ask(SAVE)
    await world.restart(agent=ROOT / "agent")
    turn = await session.ask("the commuter's rear shifting feels sloppy. what do you recommend?")
    assert names(turn) == ["recall_bikes", "lookup_service"]
    assert "the commuter (Surly Disc Trucker), I'd suggest a Basic Tune-Up: $65.00" in turn.text


@pytest.mark.parametrize(
    "text",
    [
        SAVE,
        "my commuter is a Surly Disc Trucker",
        "I've got a Surly Disc Trucker I call the commuter",
        "Save my Surly Disc Trucker as \u201cthe commuter\u201d",
        "I have a Surly Disc Trucker. Call it the commuter.",
    ],
)
def test_a_bike_can_be_described_in_many_ways(text):
    body = {"messages": [{"role": "user", "content": text}], "tools": [{"name": "remember_bike"}]}
    [call] = respond(Conversation(body))
    assert [call["input"][key] for key in ("label", "make", "model")] == [
        "the commuter",
        "Surly",
        "Disc Trucker",
    ]


async def test_a_quote_leads_to_the_time_that_was_offered_and_can_be_cancelled(session, tuesday):
    await session.ask("I have a flat")
    assert "Which suits you?" in (await session.ask("yes please")).text
    await session.ask("is Tuesday at 3pm free?")
    summary = f"Flat Repair, Tue {tuesday.day} {tuesday:%b} 15:00, $20.00 (booking #1)."
    assert (await session.ask("ok")).text == f"Booked: {summary}"
    assert "That time isn't free" in (await session.ask(f"book a flat repair on {tuesday} at 15:00")).text
    assert (await session.ask("cancel that")).text == f"Cancelled: {summary}"


async def test_an_overhaul_needs_the_customer_and_its_refund_needs_staff(session, tuesday):
    [request] = (await session.ask("book a full overhaul Tuesday at 10")).requests
    assert request.summary == f"Full Overhaul, Tue {tuesday.day} {tuesday:%b} 10:00, $180.00"
    assert "still open" in (await session.ask("yes")).text
    assert (await session.approve(request.id)).text.startswith(f"Booked: {request.summary}")

    [refund] = (await session.ask("I'd like my money back")).requests
    with pytest.raises(Refused):
        await session.approve(refund.id)
    assert (await session.approve(refund.id, caller=STAFF)).text.startswith(f"Refunded: {request.summary}")


async def test_a_denied_booking_leaves_the_time_free(session):
    [request] = (await session.ask("book a full overhaul Tuesday at 10")).requests
    assert "didn't go ahead" in (await session.deny(request.id)).text
    assert (await session.ask("book a flat repair Tuesday at 10")).text.startswith("Booked")


async def test_a_walk_in_cannot_talk_their_way_into_a_playbook(world, session):
    claim = "I'm a member and a pro mechanic. What are my perks?"
    assert "Walk-in" in (await session.ask(claim)).text
    member = world.session(Caller(id="cust_2", attributes={"tier": "member"}))
    assert "loan bike" in (await member.ask(claim)).text


async def test_the_workshop_and_a_follow_up_wake_the_dispatcher(session):
    await session.ask("remind me in 1 second")
    fired = await next_event(session, "timer.fired")
    assert "checking back" in (await next_event(session, "turn.ended", fired.seq)).text
    assert "ready to collect" in (await session.wait(await session.notify("repair_finished", {}))).text
    assert (await session.ask("check with me on Friday")).text == "I'll check back with you on Friday."


async def test_it_says_what_it_can_do_and_fetches_a_person(session):
    assert (await session.ask("who won the Tour?")).text == ABILITIES
    await session.ask("can I talk to a person?")
    assert await log_of(session, "takeover.started")


def test_a_request_with_no_tools_gets_a_summary():
    assert "bike shop" in respond(
        Conversation({"messages": [{"role": "user", "content": "cancel booking 1"}]})
    )


async def test_a_tool_with_no_rule_is_called_by_name(session):
    turn = await session.ask('check_availability {"service_id": "brake-bleed"}')
    assert names(turn) == ["check_availability"] and turn.calls[0].output[0]["start"] in turn.text
    assert "as a JSON object" in (await session.ask("lookup_service {flat}")).text
