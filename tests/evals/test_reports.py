"""`freewheel eval`, its reports, and evals under pytest."""

import itertools
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from freewheel.cli import evals as command
from freewheel.debugger import read_file
from freewheel.errors import FreewheelError
from freewheel.evals import open_trial, report
from freewheel.evals.files import find_evals
from freewheel.evals.results import as_json
from freewheel.testing import call
from tests.evals.conftest import SHOP
from tests.services import free_port

WRONG = 'print("noise")\nturn = await trial.ask("how much is a flat? \\x1b[2J <b>")\nturn.says("$1")'


def python(*arguments):
    return subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, timeout=240)


async def test_the_command_leaves_production_alone_and_reports_a_failure(project, tmp_path):
    project.copy(SHOP)
    project.write_eval("wrong", WRONG)
    os.environ.update(
        TEMPORAL_ADDRESS=f"127.0.0.1:{free_port()}",
        FREEWHEEL_REDIS_URL=f"redis://127.0.0.1:{free_port()}",
        FREEWHEEL_STORE="production-store",
        BIKESHOP_DATABASE_URL="sqlite:///production.db",
    )
    # Each trial books the same hour, so each must have a diary of its own.
    options = ["--repeat=2", "--json", "--junit=out/junit.xml", "--export=out"]
    done = python("freewheel", "eval", "booking", "agent/evals/wrong.py", *options)

    assert (done.returncode, done.stderr.split()) == (1, ["noise", "noise"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["agent", "out"]
    data = json.loads(done.stdout)
    assert [(each["name"], each["pass_rate"]) for each in data["evals"]] == [("booking", 1), ("wrong", 0)]
    assert (data["passed"], data["model"], data["offline"]) == (False, "the offline model", True)
    assert "nothing of what claude-sonnet-5-6 would choose" in data["caveat"]
    assert data["evals"][0]["trials"][0]["answered_by"] == ["offline"]
    assert (await read_file(data["evals"][1]["trials"][0]["export"])).runs

    suite = ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["2", "1", "0"]
    assert suite.find("properties/property[@name='model']").get("value") == "the offline model"
    text = suite.find("testcase[@name='wrong']/failure").text
    for part in (
        "failed in 2 of 2 trials",
        'wrong.py:7  turn.says("$1")',
        "\\x1b[2J <b>",
        "▸ lookup_service",
    ):
        assert part in text


def test_they_run_under_pytest(project, tmp_path):
    project.copy(SHOP)
    project.write_eval("wrong", WRONG)
    (tmp_path / "test_evals.py").write_text(
        "from freewheel.evals import eval_tests\ntest_evals = eval_tests()"
    )
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    output = python("pytest", "-k", "quote or wrong").stdout
    assert "1 failed, 1 passed, 4 deselected" in output
    assert "▸ lookup_service" in output
    assert "criteria were skipped: 1" in output


async def test_a_trial_can_be_opened_in_any_test(project, keyed):
    keyed.script("Good morning.")
    async with open_trial(project.agent) as trial:
        assert (await trial.ask("Hello")).text == "Good morning."


async def test_an_eval_passes_at_its_pass_rate_on_the_model_that_was_named(project, keyed):
    replies = itertools.cycle(["Yes.", "No."])
    keyed.respond = lambda _: next(replies)
    project.write_eval("coin", '(await trial.ask("Well?")).says("yes")')
    [score] = await project.scores(repeat=2, min_pass_rate=0.5, model="claude-haiku-5")
    assert (score.rate, score.passed) == (0.5, True)
    assert {request["model"] for request in keyed.requests} == {"claude-haiku-5"}
    assert as_json([score], project.models)["evals"][0]["trials"][0]["answered_by"] == ["claude-haiku-5"]
    assert "1 of 1 passed on claude-haiku-5 at 127.0.0.1" in report.plain(
        report.draw_summary([score], project.models)
    )
    score.bar = 0.6
    assert not score.passed


async def test_the_offline_model_can_be_asked_for_and_a_real_one_can_judge_it(project, keyed):
    project.copy(SHOP)
    keyed.script(call("verdict", reason="It made one up.", holds=False))
    result = (await project.run("quote", offline=True, judge="claude-opus-5"))["quote"]
    assert "It made one up." in result.message
    assert [request["model"] for request in keyed.requests] == ["claude-opus-5"]


async def test_a_report_says_where_a_tool_raised(project):
    project.copy(SHOP)
    project.edit("lib/catalog.py", "cents / 100", "cents / 0")
    text = report.plain(*report.draw_faults(*await project.scores("quote")))
    assert "lookup_service raised at agent/lib/catalog.py:" in text
    assert "ZeroDivisionError: division by zero" in text


def test_evals_are_chosen_by_name_pattern_folder_or_file(project):
    project.write(dict.fromkeys(["evals/a.py", "evals/ab.py", "evals/pay/b.py", "evals/_shared.py"], ""))
    assert find_evals(project.agent) == ["a", "ab", "pay/b"] == find_evals(project.agent, ["agent/evals"])
    assert find_evals(project.agent, ["pay", "agent/evals/a.py", "a*"]) == ["pay/b", "a", "ab"]


@pytest.mark.parametrize(
    ("files", "names", "options", "words"),
    [
        ({}, ["quot"], {}, "There is no eval quot in agent/evals. Did you mean quote?"),
        ({"evals/x.py": "def x(): ..."}, [], {}, "agent/evals/x.py has no eval"),
        ({"evals/x.py": "import nothing_such"}, [], {}, "agent/evals/x.py:1: ModuleNotFoundError"),
        (
            {"evals/x.py": "from freewheel.evals import evaluation\nevaluation(len)"},
            [],
            {},
            "an async function",
        ),
        ({"evals/_setup.py": "def setup(sandbox): ..."}, [], {}, "The resource diary may hold real data"),
        ({}, [], {"min_pass_rate": 80}, "for 80%, give 0.8"),
        ({}, [], {"repeat": 0}, "at least 1"),
        ({}, [], {"model": "claude-haiku-5"}, "ANTHROPIC_API_KEY"),
    ],
)
async def test_a_mistake_is_reported_before_anything_starts(
    project, monkeypatch, files, names, options, words
):
    monkeypatch.setattr("freewheel.logs.configure", lambda *_: None)
    project.copy(SHOP)
    project.write(files)
    with pytest.raises(FreewheelError) as raised:
        await command.run(*names, **options)
    assert words in str(raised.value)
