"""How each item of a timeline is drawn."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Any

from freewheel.terminal.text import brief, line, markdown

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

    from freewheel.log.calls import Call
    from freewheel.log.timeline import Item, Said, Step
    from freewheel.log.values import Request


def draw(item: "Item", *, detail: bool = False) -> "RenderableType | None":
    """None for what isn't worth a line. `detail` adds steps and state changes, and shows values whole."""
    from freewheel.log.calls import Call
    from freewheel.log.timeline import Change, Said, Step

    match item:
        case Said():
            return _said(item)
        case Call():
            return draw_call(item, detail=detail)
        case Step():
            text = f"step {item.seq}: {step_facts(item)}"
            return hang("  · ", line(text, style="dim"), "dim") if detail else None
        case Change() if item.call_id is None or detail:
            value = f"({item.after.blob.size:,} bytes)" if item.after.blob else item.after.value
            who = f" (set by {item.by.id})" if item.by and item.call_id is None else ""
            return hang("  ≔ ", _value(f"{item.slot}{who} = ", value, detail, "dim"), "dim")
        case Change():
            return None
    style = "yellow" if item.alarming else "dim"
    return hang("  ! " if item.alarming else "  · ", line(item.text, style=style), style)


def draw_call(call: "Call", *steps: "RenderableType", detail: bool = False) -> "RenderableType":
    """Two quiet lines: the call, and what came of it. A subagent's `steps` nest between them."""
    from rich.console import Group

    nested = [hang("    ", Group(*steps))] if steps else []
    return Group(call_head(call, detail=detail), *nested, call_result(call, detail=detail))


def call_head(call: "Call", *, detail: bool = False) -> "RenderableType":
    text = _value("", _arguments(call.input), detail, "dim")
    head = line((brief(call.name), "cyan"), " ") + text
    head.no_wrap, head.overflow = text.no_wrap, text.overflow
    return hang("  ▸ ", head, "cyan")


def call_result(call: "Call", *, detail: bool = False) -> "RenderableType":
    if call.unknown:
        text = line(call.error or "The outcome is unknown.", style="yellow")
    elif call.status == "output-error":
        text = _value("failed: ", call.error or "", detail, "red")
    elif call.status == "output-denied":
        text = _value("not run: ", (call.error or "denied").removeprefix("Not run: "), detail, "yellow")
    elif call.status == "output-available":
        output = f"({call.blob.size:,} bytes)" if call.blob and call.output is None else call.output
        text = _value("", output, detail, "dim")
    elif call.status == "approval-requested" and call.request:
        what = "an answer" if call.request.kind == "question" else "approval"
        text = line(f"waits for {what} ({call.request.id})", style="yellow")
    else:
        text = line("running", style="dim")
    return hang("    ↳ ", text, "dim")


def draw_request(request: "Request", *how: str) -> "RenderableType":
    """A card for an approval or a question. Each of `how` is a line that says how to answer it."""
    from rich.console import Group
    from rich.panel import Panel

    title = "Question" if request.kind == "question" else "Approval"
    who = "staff" if request.who == "staff" else brief(request.requester or "the customer")
    body = [
        line(request.summary, style="bold"),
        *(line(f"  {number}. {choice}") for number, choice in enumerate(request.choices, 1)),
        line(f"{request.tool}, for {who} to answer by {moment(request.deadline)}", style="dim"),
        *(line(hint, style="cyan") for hint in how),
    ]
    return Panel(
        Group(*body),
        title=line(f"{title} {request.id}"),
        title_align="left",
        border_style="yellow",
        expand=False,
    )


def hang(mark: str, body: "RenderableType", style: str = "") -> "RenderableType":
    """Every line of `body` stays right of the mark, so none can pass for an item of its own."""
    from freewheel.terminal.hanging import Hanging

    return Hanging(line(mark, style=style), body)


def moment(at: datetime) -> str:
    """In the reader's own time zone."""
    return f"{at.astimezone():%a %d %b %H:%M %Z}"


def step_facts(step: "Step") -> str:
    if step.finished_at is None:
        return "running"
    usage = step.usage
    tokens = f"{usage.total - usage.output:,} tokens in ({usage.cache_read:,} cached), {usage.output:,} out"
    outcome = step.error or f"{step.model}, {tokens}, {step.stop}"
    return f"{(step.finished_at - step.at).total_seconds():.2f} s, {brief(outcome)}"


def _said(said: "Said") -> "RenderableType":
    from rich.console import Group

    if said.role == "agent":
        stopped = [line("(interrupted)", style="dim")] if said.interrupted else []
        return hang("● ", Group(markdown(said.text), *stopped), "green")
    files = "".join(f"\n(attached: {brief(file.name)})" for file in said.attachments)
    name = brief(said.by.id) if said.by else ""
    if said.role == "user":
        who = f"{name} ({said.by.role}): " if said.by and said.by.is_staff else ""
        return hang("> ", line((who, "magenta"), (said.text, "bold"), (files, "dim")), "bold")
    label = f"{name} (staff): " if said.role == "staff" else f"Note by {name}: "
    return hang("◆ ", line((label, "magenta"), said.text), "magenta")


def _arguments(given: Any) -> Any:
    if not isinstance(given, dict):
        return "" if given is None else given
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items())


def _value(label: str, value: Any, whole: bool, style: str) -> "Text":
    if whole:
        shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        return line(label, shown, style=style)
    text = line(label, brief(value), style=style)
    text.no_wrap, text.overflow = True, "ellipsis"
    return text
