"""Sessions as a terminal shows them. Text from users, models and tools stays text."""

from freewheel.terminal.items import draw, draw_call, draw_request, hang, moment, step_facts
from freewheel.terminal.text import brief, inert, line, make_console, markdown

__all__ = [
    "brief",
    "draw",
    "draw_call",
    "draw_request",
    "hang",
    "inert",
    "line",
    "make_console",
    "markdown",
    "moment",
    "step_facts",
]
