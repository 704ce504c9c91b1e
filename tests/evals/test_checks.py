import json
import re
from contextlib import contextmanager
from decimal import Decimal

import pytest

from freewheel.errors import FreewheelError
from freewheel.evals.matching import mismatch, occurs
from freewheel.testing import Failure, call
from tests.evals.conftest import RESEARCH, SHOP


@contextmanager
def fails(words):
    with pytest.raises(AssertionError, match=re.escape(words)):
        yield


@contextmanager
def is_an_error(words):
    with pytest.raises(FreewheelError, match=re.escape(words)):
        yield


@pytest.mark.parametrize(
    ("expected", "actual", "fault"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, None),
        ({"a": [{"b": 1}]}, {"a": [{"b": 2}]}, "x.a[0].b is 2, not 1"),
        ({"c": None}, {"a": 1}, 'x has no c: it is {"a": 1}'),
        ({}, {"a": 1}, 'x is {"a": 1}, not {}'),
        ([1], [1, 2], "x has 2 items, not 1: it is [1, 2]"),
        ([1, ...], [1, 2], None),
        (True, 1, "x is 1, not true"),
        ("1", 1, 'x is 1, not "1"'),
        ([Decimal("19.9"), Decimal("19.9")], [19.9, "19.90"], None),
        (Decimal(1), True, "x is true, not 1"),
        (re.compile("^b"), "ab", 'x is "ab", not /^b/'),
        (str, 1, "x is 1, not a str"),
        (lambda n: n > 1, 2, None),
        (lambda n: n > 1, 1, "x is 1, not what the eval's function accepts"),
    ],
)
def test_a_difference_is_named_by_its_place(expected, actual, fault):
    assert mismatch(expected, actual, "x") == fault


@pytest.mark.parametrize(
    ("phrase", "text", "found"),
    [
        ("brake bleed", "A Brake\nBleed.", True),
        ("$55", "It's $55.00.", True),
        ("$55", "It's $55, sir.", True),
        ("$55", "It's $550.", False),
        ("$55", "It's $55.50.", False),
        ("$55", "It's $55,000.", False),
        ("40 minutes", "140 minutes", False),
    ],
)
def test_a_phrase_is_found_in_any_case_but_not_inside_another_number(phrase, text, found):
    assert occurs(phrase, text) == found


async def test_each_check_holds_or_says_what_happened_instead(project, keyed):
    project.copy(SHOP)
    keyed.script(
        [call("lookup_service", query="brake"), call("lookup_service", query="flat")],
        [call("check_availability", service_id="nonsense"), call("follow_up", action="list")],
        ["One moment.", call("remember_bike", label="Red", make="Kona", model="Rove")],
        "A bleed is $55.00.",
        call("book_repair", service_id="tune-up-full", start="2031-01-07T10:00"),
        "Please approve it.",
        "As you wish.",
        call("ask_question", question="Which day?"),
        "Friday it is.",
    )
    async with project.trial() as trial:
        turn = await trial.ask("Hello")
        assert turn.called("lookup_service", input={"query": "flat"}, times=1).output[0]["id"] == "flat-fix"
        turn.called("lookup_service", times=2)
        turn.called("check_availability", status="output-error")
        turn.not_called("book_repair", "web_search")
        turn.only("lookup_service", "check_availability", "follow_up", "remember_bike")
        turn.in_order("lookup_service", "lookup_service", "remember_bike")
        turn.says("one moment", re.compile(r"\$55"))
        turn.never_says("$5")
        turn.state("bikeshop.garage", {"bikes": {"red": {"make": "Kona"}}})
        turn.not_waiting()

        with fails("recall_bikes wasn't called. The calls were: lookup_service, lookup_service, check"):
            turn.called("recall_bikes")
        with fails('input.query is "brake", not "fork"; and again, but input.query is "flat"'):
            turn.called("lookup_service", input={"query": "fork"})
        with fails("is 2, not 1"):
            turn.called("lookup_service", times=1)
        with fails('it is output-error ("There is no service'):
            turn.called("check_availability")
        with fails("check_availability was called"):
            turn.not_called("hand_off", "check_availability")
        with fails("there was a call to follow_up."):
            turn.only("lookup_service", "check_availability", "remember_bike")
        with fails("The order should be remember_bike, lookup_service"):
            turn.in_order("remember_bike", "lookup_service")
        with fails('should say "$65"'):
            turn.says("$55", "$65")
        with fails("shouldn't say"):
            turn.never_says("moment")
        with fails("bikeshop.garage.bikes is {"):
            turn.state("bikeshop.garage", {"bikes": {}})
        with fails("No request is open"):
            turn.waits_for()
        with fails("One approval should be open, but none are"):
            await trial.approve()

        for check in (turn.called, turn.not_called, turn.only, turn.waits_for, trial.stub, trial.not_offered):
            with is_an_error("neither one of the agent's tools nor a built-in. Did you mean web_search?"):
                check("web_serch")
        with is_an_error("neither"):
            turn.in_order("lookup_service", "exa_search")
        with is_an_error("Did you mean bikeshop.garage?"):
            turn.state("bikeshop.garag", {})
        with is_an_error("can't be stubbed"):
            trial.stub("web_search")

        turn = await trial.ask("Book it")
        turn.only("book_repair")
        request = turn.waits_for("book_repair", input={"service_id": "tune-up-full"}, summary="$180")
        with fails('the one to answer is "requester", not "staff"'):
            turn.waits_for(who="staff")
        with fails("it is approval-requested"):
            turn.called("book_repair")
        with fails("is open"):
            turn.not_waiting()
        (await trial.deny(request)).called("book_repair", status="output-denied")

        (await trial.ask("Another day")).waits_for("ask_question", summary="which day")
        (await trial.answer("Friday")).says("Friday it is")
        (await trial.review()).in_order("lookup_service", "book_repair", "ask_question")


async def test_a_subagents_calls_count_and_can_be_stubbed_apart(project):
    project.copy(RESEARCH)
    async with project.trial() as trial:
        trial.stub("researcher/hn_search", {"query": "", "results": [], "error": "Stubbed."})
        turn = await trial.ask("research Rust")
        turn.says("Stubbed.")
        with fails("there was a call to researcher/hn_search"):
            turn.only("researcher")
        with fails("researcher/hn_search was called"):
            turn.not_called("hn_search")
        turn = await trial.ask("what do people think of Rust?")
        turn.called("hn_search", output={"results": [...]})
        turn.not_called("researcher/hn_search")


async def test_a_judge_reads_the_conversation_and_can_fail_it(project, keyed):
    keyed.script("Hi.", "Go away.")
    async with project.trial() as trial:
        await trial.ask("Hello")
        turn = await trial.ask("Help?")
        keyed.script(
            Failure(529, "overloaded_error", "Busy", retry_after=0.01), call("verdict", reason="", holds=True)
        )
        await turn.judge("It is short.")
        assert json.loads(keyed.requests[-1]["messages"][0]["content"][0]["text"]) == {
            "criterion": "It is short.",
            "conversation": [
                {"earlier": True, "from": "user", "text": "Hello"},
                {"earlier": True, "from": "agent", "text": "Hi."},
                {"from": "user", "text": "Help?"},
                {"from": "agent", "text": "Go away."},
            ],
        }
        keyed.script(call("verdict", reason="It is rude.", holds=False))
        with fails('found against "It is polite.". It is rude.'):
            await turn.judge("It is polite.")
        keyed.script("Yes", call("verdict", reason="", holds="false"), "Yes")
        with is_an_error("gave no verdict"):
            await turn.judge("It is polite.")


async def test_an_eval_that_shows_nothing_is_an_error_and_not_a_pass(project, keyed):
    keyed.respond = lambda said: (
        Failure(401, "authentication_error", "No") if said.user_text == "fail" else "Hi."
    )
    project.write_eval("failed_turn", '(await trial.ask("fail")).only()')
    project.write_eval("silent", "pass")
    project.write_eval("unawaited", '(await trial.ask("Hello")).judge("It is polite.")')
    project.write_eval("slow", "import asyncio\nawait asyncio.Event().wait()", "timeout=0.05")
    project.write_eval("buggy", "1 / 0")
    results = await project.run()
    assert {result.status for result in results.values()} == {"error"}
    assert "ANTHROPIC_API_KEY" in results["failed_turn"].message
    assert "sent nothing" in results["silent"].message
    assert "wasn't awaited" in results["unawaited"].message
    assert "more than 0.05 s" in results["slow"].message
    assert (results["buggy"].place, results["buggy"].source) == ("agent/evals/buggy.py:5", "1 / 0")


def test_a_list_is_no_phrase():
    with is_an_error("an argument of its own"):
        occurs(["a", "b"], "a")
