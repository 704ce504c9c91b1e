"""The chat with no terminal: a message a line, each answered before the next is read."""

import asyncio
import itertools
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from rich.console import RenderableType

from freewheel.decoding import decoded
from freewheel.terminal import make_console

if TYPE_CHECKING:
    from freewheel.cli.chat.conversation import Conversation

WIDTH = 120


class Piped:
    def __init__(self) -> None:
        self._console = make_console(width=None if sys.stdout.isatty() else WIDTH)

    async def show(self, *drawn: RenderableType) -> None:
        for each in drawn:
            self._console.print(each)

    def refresh(self) -> None:
        pass

    async def run(self, conversation: "Conversation") -> int:
        lines = _read_stdin()
        for number in itertools.count(1):
            if conversation.finished.is_set() or not (data := await lines.get()):
                break
            await conversation.take(decoded(data, f"Line {number} of the input"))
            await conversation.settle()
        # A turn that staff or another program began may still be under way.
        await conversation.settle()
        return int(conversation.troubled)


def _read_stdin() -> asyncio.Queue[bytes]:
    """Ends with an empty one. The thread is a daemon, since a read can't be cancelled."""
    lines: asyncio.Queue[bytes] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def read() -> None:
        # Not sys.stdin, whose lock Python would wait for as it exits.
        with suppress(RuntimeError), open(sys.stdin.fileno(), "rb", closefd=False) as stream:
            for data in itertools.chain(stream, [b""]):
                loop.call_soon_threadsafe(lines.put_nowait, data)

    threading.Thread(target=read, name="stdin", daemon=True).start()
    return lines
