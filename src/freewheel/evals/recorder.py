"""Writes a session that happened as an eval."""

import json
import re
import textwrap
from datetime import date
from typing import Any

from freewheel.authoring.builtins import NAMES, SERVER_TOOLS
from freewheel.authoring.inputs import INVALID, NO_TOOL
from freewheel.debugger import Recording, RecordingError
from freewheel.evals.story import calls_of, items_of
from freewheel.log import events as e
from freewheel.log.calls import Call
from freewheel.log.timeline import Said
from freewheel.log.values import Caller
from freewheel.terminal import brief, inert

WIDTH = 110
INDENT = "    "
_TURN = f"{INDENT}turn = "
_FORK = (
    "# It is a fork, where every tool that changes the world needs approval. Take out the ones that don't."
)
_AMOUNT = re.compile(r"[$€£¥]\d+(?:,\d{3})*(?:\.\d+)?")
_STAFF_ACTIONS = (e.TakeoverStarted, e.TakeoverEnded, e.StaffReplied, e.StateRequested)


def write_eval(recording: Recording, name: str, *, run_reads: bool = False) -> str:
    """The source of an eval. With `run_reads`, tools that only read are run and checked instead of stubbed."""
    if recording.first != 1:
        raise RecordingError(
            "The session's beginning is missing. Give its id, or a file from `sessions export`."
        )
    writer = _Writer(recording, run_reads)
    inputs = [event for event in recording.events if _is_input(event)]
    if not any(isinstance(event, e.MessageReceived | e.Notified) for event in inputs):
        raise RecordingError(f"The session {recording.session_id} has no message to record.")
    ends = [event.seq - 1 for event in inputs[1:]] + [recording.head]
    body = [writer.paragraph(event, end) for event, end in zip(inputs, ends, strict=True)]

    told = next((event.today for event in recording.events if isinstance(event, e.TurnStarted)), None)
    today = date.fromisoformat(told.split()[1]) if told else recording.events[0].at.date()
    options: dict[str, Any] = {"owner": writer.owner} if writer.owner else {}
    options["today"] = today
    function = re.sub(r"\W", "_", name.rpartition("/")[2], flags=re.ASCII)
    text = "\n".join(
        [
            *_call("@evaluation", [], options, ""),
            f"async def eval_{function}(trial: Trial) -> None:",
            "\n\n".join("\n".join(lines) for lines in body),
        ]
    )
    header = [
        f"# Recorded from the session {brief(recording.session_id, 70)}.",
        "# The checks say what the agent did. Change them to what it should do.",
        *([_FORK] if any(isinstance(event, e.SessionForked) for event in recording.events) else []),
        "",
        "from datetime import date",
        "",
        *(["from freewheel import Caller"] if "Caller(" in text else []),
        "from freewheel.evals import Trial, evaluation",
    ]
    return "\n".join([*header, "", "", text, ""])


def _is_input(event: e.Event) -> bool:
    if isinstance(event, e.RequestClosed):
        return event.decision in ("approved", "denied", "answered", "expired")
    if isinstance(event, e.TakeoverStarted):
        return event.input_id is not None
    return isinstance(event, (e.MessageReceived, e.Notified, e.TimerFired, *_STAFF_ACTIONS))


def _is_slip(call: Call) -> bool:
    """The model's mistake, which never reached a tool. A stub for it would answer the corrected call instead."""
    return call.status == "output-error" and (call.error or "").startswith((NO_TOOL, INVALID))


class _Writer:
    def __init__(self, recording: Recording, run_reads: bool) -> None:
        self._recording, self._run_reads = recording, run_reads
        start = recording.events[0]
        self.owner = start.owner if isinstance(start, e.SessionStarted) else None
        self._plans = {
            each.call_id: each.plan for each in recording.events if isinstance(each, e.CallRequested)
        }

    def paragraph(self, event: e.Event, end: int) -> list[str]:
        """One input, with the stubs before it and the checks after it."""
        whole = self._recording
        upto = Recording(whole.session_id, whole.until(end), whole.blobs, whole.children)
        action = self._action(event)
        if not any(line.startswith(_TURN) for line in action):
            return action
        since = upto.events[event.seq :]
        if not any(isinstance(each, e.TurnEnded) for each in since):
            why = "The session had more input before this turn ended."
            if getattr(event, "held", False):
                why = "A person held the session."
            elif (
                not any(isinstance(each, e.TurnStarted) for each in since) and event.type == "takeover.ended"
            ):
                why = "Staff had left nothing unanswered."
            return [*(re.sub(f"^{_TURN}", INDENT, line) for line in action), *_comment(why)]
        items = items_of(upto, event.seq - 1)
        calls = [item for item in items if isinstance(item, Call) and not _is_slip(item)]
        writes = {each.slot: each for each in since if isinstance(each, e.StateChanged)}
        stubs = [line for call in calls if self._is_stubbed(call) for line in self._stub(call, calls, since)]
        said = "\n".join(item.text for item in items if isinstance(item, Said) and item.role == "agent")
        checks = _comment(brief(said, 600)) if said else []
        made = [*calls, *calls_of(upto, event.seq - 1)]
        for slip in filter(_is_slip, made):
            checks += _comment(f"A call was refused, and isn't checked: {brief(slip.error or '', 200)}")
        used = (call.name for call in made if not (_is_slip(call) and str(call.error).startswith(NO_TOOL)))
        checks += _call("turn.only", list(dict.fromkeys(used)))
        for call in calls:
            checks += self._check(call)
        for slot, change in writes.items():
            checks += _call("turn.state", [slot, whole.value(change.value)])
        if amounts := dict.fromkeys(amount.removesuffix(".00") for amount in _AMOUNT.findall(said)):
            checks += _call("turn.says", list(amounts))
        return [*stubs, *action, *checks]

    def _action(self, event: e.Event) -> list[str]:
        caller = {"caller": event.by} if event.by and event.by != self.owner else {}
        match event:
            case e.MessageReceived():
                notes = [f"The attachment {file.name} isn't recorded." for file in event.attachments]
                lost = _comment(" ".join(notes)) if notes else []
                return [*lost, *_call("turn = await trial.ask", [event.text], caller)]
            case e.Notified(wake=True):
                return _call("turn = await trial.notify", [event.name, event.data])
            case e.Notified():
                return _call("await trial.session.notify", [event.name, event.data], {"wake": False})
            case e.RequestClosed():
                return self._decision(event, caller)
            case e.StateRequested():
                return _call("await trial.set_state", [event.slot, self._recording.value(event.value)])
            case e.TakeoverStarted():
                return _call("await trial.session.take_over", [event.reason], caller)
            case e.StaffReplied():
                return _call("await trial.session.reply", [event.text], caller)
            case e.TakeoverEnded():
                return _call("turn = await trial.hand_back", [], caller)
        return _comment("A follow-up came due here. An eval doesn't wait for one, so its turn is left out.")

    def _decision(self, event: e.RequestClosed, caller: dict[str, Any]) -> list[str]:
        # Requests are numbered in each session, so one among several is known by its place.
        requests = list(self._recording.standing_at(event.seq - 1).requests)
        which: dict[str, Any] = {}
        if len(requests) > 1:
            which["request"] = _Code(f"(await trial.review()).requests[{requests.index(event.request_id)}]")
        match event.decision:
            case "approved":
                return _call("turn = await trial.approve", [], which | caller)
            case "answered":
                return _call("turn = await trial.answer", [event.text], which | caller)
            case "denied":
                return _call(
                    "turn = await trial.deny",
                    [],
                    which | ({"note": event.text} if event.text else {}) | caller,
                )
        return _comment(f"The request for {event.tool} expired here. An eval doesn't wait, so it stays open.")

    def _is_stubbed(self, call: Call) -> bool:
        if call.name in NAMES or call.status in ("input-available", "output-denied"):
            return False
        plan = self._plans[call.id]
        if call.child:
            # Its requests surface only if it runs.
            return call.request is None and not self._run_reads
        return plan.changes_world or (plan.effect == "read" and not self._run_reads)

    def _stub(self, call: Call, calls: list[Call], since: list[e.Event]) -> list[str]:
        options: dict[str, Any] = {}
        # Reads run in parallel and approvals come in any order, so order can't tell them apart.
        unordered = call.request or not self._plans[call.id].changes_world
        if unordered and sum(each.name == call.name for each in calls) > 1:
            options["input"] = call.input
        if call.request:
            options["summary"] = call.request.summary
        if not call.done:
            return _call("trial.stub", [call.name], options)
        if call.status == "output-error":
            return _call("trial.stub", [call.name], {**options, "error": call.error or ""})
        changes = (each for each in since if isinstance(each, e.StateChanged) and each.call_id == call.id)
        if state := {each.slot: self._recording.value(each.value) for each in changes}:
            options["state"] = state
        return _call("trial.stub", [call.name, call.output], options)

    def _check(self, call: Call) -> list[str]:
        if call.name in SERVER_TOOLS and call.id not in self._plans:
            return _call("turn.called", [call.name])
        plan = self._plans[call.id]
        # How a model words a search varies from run to run. What it asks to have done shouldn't.
        options: dict[str, Any] = {"input": call.input} if plan.effect != "read" else {}
        if call.status == "approval-requested" and call.request:
            return _call("turn.waits_for", [call.request.tool], options)
        if call.status != "output-available":
            options["status"] = call.status if call.done else None
        elif plan.effect == "read" and not (self._is_stubbed(call) or call.name in NAMES or call.child):
            options["output"] = call.output
        return _call("turn.called", [call.name], options)


class _Code(str):
    """Source, to be written as it is."""


def _comment(text: str) -> list[str]:
    mark = f"{INDENT}# "
    return textwrap.wrap(inert(text), WIDTH, initial_indent=mark, subsequent_indent=mark)


def _call(
    head: str, values: list[Any], options: dict[str, Any] | None = None, indent: str = INDENT
) -> list[str]:
    parts = [("", value) for value in values] + [
        (f"{name}=", value) for name, value in (options or {}).items()
    ]
    return _bracketed(f"{head}(", parts, ")", indent)


def _bracketed(opening: str, parts: list[tuple[str, Any]], closing: str, indent: str) -> list[str]:
    """On one line if it fits, or else a part a line."""
    flat = indent + opening + ", ".join(label + _literal(value) for label, value in parts) + closing
    if len(flat) <= WIDTH or not parts:
        return [flat]
    lines, inner = [indent + opening], indent + INDENT
    for label, value in parts:
        if isinstance(value, dict):
            lines += _bracketed(
                f"{label}{{", [(f"{_literal(k)}: ", v) for k, v in value.items()], "},", inner
            )
        elif isinstance(value, list):
            lines += _bracketed(f"{label}[", [("", each) for each in value], "],", inner)
        else:
            lines.append(f"{inner}{label}{_literal(value)},")
    return [*lines, indent + closing]


def _literal(value: Any) -> str:
    match value:
        case _Code():
            return value
        case str():
            # JSON's escapes are all Python's too.
            return inert(json.dumps(value, ensure_ascii=False))
        case dict():
            return "{" + ", ".join(f"{_literal(key)}: {_literal(each)}" for key, each in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(_literal, value)) + "]"
        case Caller():
            fields = value.model_dump(exclude_defaults=True).items()
            return "Caller(" + ", ".join(f"{name}={_literal(each)}" for name, each in fields) + ")"
        case date():
            return f"date({value.year}, {value.month}, {value.day})"
    return repr(value)
