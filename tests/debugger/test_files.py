"""What the debugger does with a file: no server, no store, no key."""

import gzip
import json
import textwrap

import pytest
from rich.text import Text
from temporalio.client import WorkflowHistory

from freewheel.debugger import RecordingError, exports, read_file, write_export
from freewheel.debugger.histories import start_of
from tests.compatibility import story
from tests.compatibility.test_recorded import LATEST
from tests.debugger.conftest import TOOLS, first


@pytest.fixture
def agent(tmp_path):
    for name, text in story.AGENT.items():
        path = tmp_path / "agent" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    return tmp_path / "agent"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def history_json(run):
    return WorkflowHistory("", run.events).to_json()


async def test_the_timeline_shows_all_that_happened(cli):
    result = await cli("replay", TOOLS)
    assert result.status == 0
    assert "no divergence" in result.err
    for wanted in [
        "> What does a bleed cost?",
        'price {"job": "bleed"} (call_',
        '{"job": "bleed", "price": 45}',
        "Retrying. The stockroom is busy.",
        " cached), ",
        "shop.notes, written by staff-1",
        '+  "checked"',
        'Book (day: "Friday")',
        "Turn 1 ended in ",
    ]:
        assert wanted in result.out


async def test_a_subagents_steps_nest_under_its_call(cli, recording):
    lines = (await cli("replay", TOOLS)).out.splitlines()
    outer, inner = (next(line for line in lines if f"▸ {name}" in line) for name in ("buyer", "catalogue"))
    assert lines.index(outer) < lines.index(inner) and outer.index("▸") < inner.index("▸")
    call_id = first(recording, "call.delegated").call_id
    inside = (await cli("replay", TOOLS, "--subagent", call_id, "--at", 5, "--json")).json
    assert inside["verified"] and inside["request"]["system"].startswith("You find parts.")


async def test_a_point_has_the_state_of_that_moment(cli, recording):
    written = first(recording, "state.changed").seq
    before, after = [(await cli("replay", TOOLS, "--at", at, "--json")).json for at in (written - 1, written)]
    assert (before["state"], after["state"]) == ({}, {"shop.notes": [story.LARGE]})


async def test_a_large_result_is_cut_in_the_timeline_and_whole_at_its_call(cli, recording):
    seq = first(recording, "call.requested", name="remember").seq
    timeline = (await cli("replay", TOOLS)).out
    assert f"which --at {seq} shows" in timeline and story.LARGE not in timeline
    assert story.LARGE in (await cli("replay", TOOLS, "--at", seq)).out.partition("What became of")[2]


async def test_a_terminal_gets_wrapped_lines_that_stay_right_of_the_numbers(cli, recording, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "60")
    for options in [[], ["--at", recording.head]]:
        lines = Text.from_ansi((await cli("replay", TOOLS, *options)).out).plain.splitlines()
        assert max(map(len, lines)) <= 60
        assert all(line.startswith(" " * 8) for line in lines if line.lstrip().startswith("spoke spoke"))


async def test_a_slot_names_what_changed_it(cli):
    writes = (await cli("replay", TOOLS, "--slot", "shop.notes", "--json")).json["writes"]
    assert [(write["tool"], write["by"], write["after"]) for write in writes] == [
        ("remember", None, [story.LARGE]),
        (None, "staff-1", ["checked"]),
    ]


async def test_the_diff_shows_what_todays_agent_would_send(cli, agent):
    edit(agent / "instructions.md", "a shop", "a bike shop")
    lines = (await cli("replay", TOOLS, "--diff", "--json")).json["diff"]
    assert '-  "system": "You answer for a shop.\\n' in lines
    assert '+  "system": "You answer for a bike shop.\\n' in lines


async def test_a_call_runs_again_on_its_recorded_input_and_state(cli, agent, recording):
    price, remember = (
        first(recording, "call.requested", name=name).call_id for name in ("price", "remember")
    )
    edit(agent / "tools/price.py", "45", "55")
    changed = (await cli("replay", TOOLS, "--rerun", price)).out
    assert '-    "price": 45' in changed and '+    "price": 55' in changed
    # On the session's last state, it would also return the note that staff set later.
    same = (await cli("replay", TOOLS, "--rerun", remember, "--json")).json
    assert same["diff"] == [] and same["today"]["state"] == {"shop.notes": [story.LARGE]}


async def test_a_tool_that_changes_the_world_runs_only_on_request(cli, agent, tmp_path):
    people = LATEST / "people.freewheel.gz"
    call_id = first(await read_file(people), "call.requested", name="book").call_id
    edit(agent / "tools/book.py", "return", 'open("booked", "w").close(); return')
    refused = await cli("replay", people, "--rerun", call_id, status=1)
    assert "--allow-effects" in refused.err
    assert not (tmp_path / "booked").exists()
    assert "gives the same today" in (await cli("replay", people, "--rerun", call_id, "--allow-effects")).out
    assert (tmp_path / "booked").exists()


async def test_a_call_that_still_waits_for_approval_is_not_let_through(cli, agent, recording):
    seq = first(recording, "call.requested", name="book").seq
    result = (await cli("replay", TOOLS, "--rerun", seq, "--allow-effects", "--json")).json
    assert result["today"] == result["recorded"] == {"waits_for_approval": 'Book (day: "Friday")'}


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(("last", "ending"), [("c", "gives the same today"), ("q", "You left the debugger")])
async def test_a_call_stops_in_pdb(cli, agent, recording, kind, last, ending):
    edit(agent / "tools/price.py", "def", kind)
    seq = first(recording, "call.requested", name="price").seq
    result = await cli(
        "replay", TOOLS, "--rerun", seq, "--pdb", stdin=f"p job * 2\n{last}\n", status=int(last == "q")
    )
    assert "price.py" in result.out and "'bleedbleed'" in result.out
    assert ending in result.out + result.err and "Traceback" not in result.out + result.err


async def test_text_from_a_session_cannot_act_on_the_terminal(cli, recording, tmp_path):
    attack = "\x1b]0;title\x07\x9b2J\u202e"
    first(recording, "message.received").text = attack
    first(recording, "state.changed", call_id=None).value.value = [attack]
    write_export(recording, tmp_path / "odd")
    for options in [[], ["--at", recording.head], ["--at", 3], ["--slot", "shop.notes"], ["--check"]]:
        result = await cli("replay", "odd", *options, status=1)
        assert "diverges at event 3" in result.out
        assert not set("\x1b\x07\x9b\u202e") & set(result.out + result.err)


async def test_the_gate_names_each_file_that_fails(cli, recording, tmp_path):
    assert "nothing was checked" in (await cli("replay", "--check", tmp_path, status=1)).err
    write_export(recording, tmp_path / "good.freewheel.gz")
    await cli("replay", "--check", tmp_path)
    (child,) = recording.children.values()
    child.events.append(child.events[-1].model_copy(update={"seq": child.head + 1}))
    write_export(recording, tmp_path / "longer.freewheel.gz")
    (tmp_path / "short.freewheel.gz").write_bytes(TOOLS.read_bytes()[:500])
    result = await cli("replay", "--check", tmp_path, status=1)
    assert f"longer.freewheel.gz: {child.session_id} diverges at event {child.head}" in result.out
    assert "short.freewheel.gz is cut short" in result.out
    assert "1 of 3 sessions" in result.out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_saved_history_gives_the_log_and_says_what_it_lacks(recording, tmp_path, encoding):
    (tmp_path / "run.json").write_text(history_json(recording.runs[0]), encoding, newline="\r\n")
    opened = await read_file(tmp_path / "run.json")
    assert (opened.session_id, opened.events) == ("tools", recording.events)
    assert opened.request_at(5).verified is False  # The attachment is in the store.
    assert "no blobs" in " ".join(opened.gaps) and "subagent" in " ".join(opened.gaps)


@pytest.mark.parametrize("name", ["rolled", "fork"])
async def test_a_history_from_mid_session_has_the_state_but_no_requests(cli, tmp_path, name):
    whole = await read_file(LATEST / f"{name}.freewheel.gz")
    (tmp_path / "run.json").write_text(history_json(whole.runs[-1]))
    assert "This run begins at event" in (await cli("replay", "run.json")).err
    point = (await cli("replay", "run.json", "--at", whole.head, "--json")).json
    assert point["state"].keys() == whole.state_at(whole.head).keys() == {"shop.notes"}
    assert point["request"] is None and "sessions export" in point["gaps"][-1]


async def test_an_export_that_was_unpacked_and_saved_again_is_the_same_session(recording, tmp_path):
    text = json.dumps(json.loads(gzip.decompress(TOOLS.read_bytes())), indent=2, ensure_ascii=False)
    (tmp_path / "tools.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert await read_file(tmp_path / "tools.json") == recording


def spoil_results(run):
    for event in run.events:
        if "result" in (details := event.marker_recorded_event_attributes.details):
            details["result"].payloads[0].data = b"{"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda run: run.events[6].ClearField("event_type"), "its event 7 lacks"),
        (lambda run: start_of(run).ClearField("task_queue"), "its event 1 lacks"),
        (spoil_results, "is damaged, or from another version"),
    ],
)
async def test_a_damaged_history_gets_its_cause_and_no_traceback(recording, tmp_path, caplog, change, cause):
    change(recording.runs[0])
    (tmp_path / "run.json").write_text(history_json(recording.runs[0]))
    with pytest.raises(RecordingError, match=cause):
        await read_file(tmp_path / "run.json")
    assert not any(record.exc_info for record in caplog.records)


def flipped(data):
    return data[:900] + bytes([data[900] ^ 1]) + data[901:]


BAD_FILES = {
    "is empty": lambda: b"",
    "is cut short": lambda: TOOLS.read_bytes()[:-20],
    "is damaged (": lambda: flipped(TOOLS.read_bytes()),
    "isn't whole JSON": lambda: b"\x89PNG\r\n",
    "is JSON, but not a session": lambda: b'{"name": "package"}',
    "isn't a whole history": lambda: b'{"events": []}',
    "isn't a Temporal history": lambda: b'{"events": [1]}',
    "not of a session": lambda: b'{"events": [{"eventId": "1"}]}',
    "has format 99": lambda: b'{"freewheel_export": 99}',
    "changed since it was exported": lambda: gzip.decompress(TOOLS.read_bytes()).replace(b"bleed", b"BLEED"),
    "keys reordered": lambda: json.dumps(
        json.loads(gzip.decompress(TOOLS.read_bytes())), sort_keys=True
    ).encode(),
    "more than any export": lambda: gzip.compress(b" " * 3_000_000),
}


@pytest.mark.parametrize("cause", BAD_FILES)
async def test_a_bad_file_gets_its_cause(cli, tmp_path, monkeypatch, cause):
    monkeypatch.setattr(exports, "MAX_BYTES", 2_000_000)
    (tmp_path / "file").write_bytes(BAD_FILES[cause]())
    result = await cli("replay", "file", status=1)
    assert not result.out
    assert result.err.startswith("file ") and cause in result.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--at", 9999], "has no event 9999. Its events are 1 to"),
        (["--at", 2, "--diff"], "No step had started"),
        (["--slot", "notes"], "It wrote: shop.notes"),
        (["--subagent", "call_1"], "no subagent's session for call_1"),
        (["--rerun", "call_1"], "There is no call call_1"),
        (["--pdb"], "go with --rerun"),
        (["--at", 5, "--slot", "shop.notes"], "only one of"),
    ],
)
async def test_a_wrong_option_gets_its_cause(cli, agent, options, cause):
    result = await cli("replay", TOOLS, *options, status=1)
    assert cause in result.err
