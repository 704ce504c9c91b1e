"""How the debugger's findings are drawn in a terminal.

Text is shown as it was written, not as Markdown, and in flat rows: rich's nested layouts are slower than the replay.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from freewheel.debugger.diffs import diff
from freewheel.debugger.outline import Entry, Write
from freewheel.debugger.replaying import Divergence
from freewheel.log.calls import Call
from freewheel.log.timeline import Notice, Said, Step
from freewheel.terminal import brief, inert, step_facts

GLANCE_LINES = 24
"""How much of a slot's diff the timeline shows."""
GLANCE_CHARACTERS = 600
"""And of a call's input or result."""

_COLOURS = {"+": "green", "-": "red"}
_VOICES = {"user": ("> ", "bold"), "agent": ("● ", ""), "staff": ("◆ ", "magenta"), "note": ("◆ ", "magenta")}
_BASE64 = re.compile(r"[A-Za-z0-9+/]{400,}=*")


class Row(NamedTuple):
    """Every line of the text stays right of the mark, so none can pass for a row of its own."""

    mark: str
    text: str
    style: str = ""


def show(rows: Iterable[Row], console: Console) -> None:
    """Nothing is wrapped for a pipe, so that a search finds whole lines."""
    segments, dim, width = [], console.get_style("dim"), console.width if console.is_terminal else None
    for mark, text, style in rows:
        lines = inert(text).expandtabs(4).split("\n")
        if width:
            lines = [part for whole in lines for part in _wrap(whole, max(width - len(mark), 8), console)]
        for line in lines:
            segments += [Segment(mark, dim), Segment(line, console.get_style(style)), Segment.line()]
            mark = " " * len(mark)
    console.print(Segments(segments), crop=False)


def draw_timeline(entries: list[Entry]) -> Iterator[Row]:
    """Each entry, behind the `seq` that `--at` takes."""
    for entry in entries:
        yield from _behind(f"{entry.item.seq:>5} ", _draw_entry(entry))


def draw_writes(writes: list[Write]) -> Iterator[Row]:
    for write in writes:
        yield from _behind(f"{write.seq:>5} ", _draw_write(write, diff(write.before, write.after)))


def draw_diff(lines: list[str]) -> Iterator[Row]:
    return (Row("", text, _COLOURS.get(text[:1], "dim")) for text in lines)


def draw_fields(fields: dict[str, Any]) -> Iterator[Row]:
    for name, value in fields.items():
        yield from _labelled(name, [value])


def draw_body(body: dict[str, Any]) -> Iterator[Row]:
    """A request, with a row for each tool and each block. Messages of another shape than Claude's stay JSON."""
    for name, value in body.items():
        if name == "messages" and all(isinstance(message.get("content"), list) for message in value):
            for message in value:
                blocks = [b["text"] if b.keys() == {"type", "text"} else b for b in message["content"]]
                yield from _labelled(message["role"], blocks)
        else:
            yield from _labelled(name, value if value and isinstance(value, list) else [value])


def draw_divergence(divergence: Divergence) -> Iterator[Row]:
    yield Row("", str(divergence), "red")
    if divergence.recorded and divergence.replayed:
        yield from draw_diff(diff(divergence.recorded, divergence.replayed))


def _draw_entry(entry: Entry) -> Iterator[Row]:
    match item := entry.item:
        case Said():
            mark, style = _VOICES[item.role]
            role = "internal note" if item.role == "note" else "staff"
            who = f"{brief(item.by.id)} ({role}): " if item.by and item.by.is_staff else ""
            yield Row(mark, who + item.text, style)
            yield from (Row("  ", f"(attached: {brief(file.name)})", "dim") for file in item.attachments)
            if item.interrupted:
                yield Row("  ", "(interrupted)", "dim")
        case Step():
            yield Row("  · ", f"Step: {step_facts(item)}", "dim")
        case Call():
            yield Row("  ▸ ", f"{brief(item.name)} {_glance(item.input, item)} ({_facts(item)})", "cyan")
            yield from _behind("    ", draw_timeline(entry.inside))
            yield Row("    ↳ ", *_result(item))
        case Write():
            lines = diff(item.before, item.after)
            if len(lines) > GLANCE_LINES:
                lines[GLANCE_LINES:] = [f"… and {len(lines) - GLANCE_LINES:,} more lines, which --slot shows"]
            yield from _draw_write(item, [text if len(text) <= 200 else f"{text[:199]}…" for text in lines])
        case Notice():
            yield Row("  ! ", item.text, "yellow") if item.alarming else Row("  · ", item.text, "dim")


def _draw_write(write: Write, lines: list[str]) -> Iterator[Row]:
    author = f"{write.tool or 'a call'} ({write.call_id})" if write.call_id else write.by or "staff"
    yield Row("  ≔ ", f"{brief(write.slot)}, written by {brief(author)}{'' if lines else ', unchanged'}")
    yield from _behind("    ", draw_diff(lines))


def _facts(call: Call) -> str:
    facts = [brief(call.id)]
    if call.attempts > 1:
        facts.append(f"attempt {call.attempts}")
    if call.started_at and call.finished_at:
        facts.append(f"{(call.finished_at - call.started_at).total_seconds():.2f} s")
    return ", ".join(facts)


def _result(call: Call) -> tuple[str, str]:
    if call.unknown:
        return f"The outcome is unknown. {call.error or ''}", "yellow"
    match call.status:
        case "output-available":
            return _glance(call.output, call), ""
        case "output-error":
            return f"Failed: {_glance(call.error or '', call)}", "red"
        case "output-denied":
            return call.error or "Denied.", "yellow"
        case "approval-requested" if call.request:
            return f"Waits for {call.request.id}", "yellow"
    return "Running", "dim"


def _glance(value: Any, call: Call) -> str:
    text = _plain(value)
    if len(text) <= GLANCE_CHARACTERS:
        return text
    return f"{text[:GLANCE_CHARACTERS]}… ({len(text):,} characters, which --at {call.seq} shows)"


def _labelled(label: str, values: list[Any]) -> Iterator[Row]:
    rows = (Row("", _BASE64.sub(_elided, _plain(value))) for value in values)
    return _behind(f"  {brief(label):<14} ", rows)


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _elided(match: re.Match[str]) -> str:
    return f"{match[0][:40]}… ({len(match[0]):,} characters, which --json shows)"


def _behind(mark: str, rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        yield Row(mark + row.mark, row.text, row.style)
        mark = " " * len(mark)


def _wrap(line: str, width: int, console: Console) -> list[str]:
    if cell_len(line) <= width:
        return [line]
    return [part.plain.rstrip() for part in Text(line).wrap(console, width, overflow="fold")]
