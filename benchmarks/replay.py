"""How long a session takes to replay and draw, beside how long it took to run: python -m benchmarks.replay

One session of quote turns is measured as it reaches each length. It is summarised and rolls over as any other would.
"""

import argparse
import asyncio
import io
import statistics
import sys
import time
from collections.abc import Awaitable
from contextlib import aclosing
from pathlib import Path

import uvloop

from freewheel import Client
from freewheel.debugger import fork, read_file, read_session, replay, write_export
from freewheel.debugger.outline import outline
from freewheel.debugger.views import draw_timeline, show
from freewheel.terminal import make_console

from . import quote
from .conversing import converse
from .stage import Stage, alone

REPEATS = 3
SESSION = "quotes"


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def warm_up(client: Client) -> None:
    """A follower, unlike `ask`, waits for as long as the worker takes to start."""
    session = client.session("warm-up")
    await session.send(quote.QUESTION)
    async with asyncio.timeout(120), aclosing(session.events(follow=True)) as events:
        await anext(events)
    await converse(session, 5)


async def export(client: Client, path: Path) -> None:
    write_export(await read_session(client, SESSION, runs=True), path)


async def replay_and_draw(path: Path, turns: int) -> None:
    recording, screen = await read_file(path), io.StringIO()
    divergences = await replay(recording)
    show(draw_timeline(outline(recording)), make_console(file=screen, width=100, force_terminal=True))
    if divergences or f"Turn {turns} ended" not in screen.getvalue():
        raise RuntimeError(f"The replay isn't the session that was run: {divergences}")


async def command(stage: Stage, path: Path) -> None:
    if await (await stage.spawn(sys.executable, "-m", "freewheel", "replay", path)).wait():
        raise RuntimeError("freewheel replay failed.")


async def fork_and_ask(client: Client) -> None:
    forked = await fork(client, SESSION, (await client.session(SESSION).standing()).seq)
    await converse(forked, 1)


async def measure(stage: Stage, client: Client, lengths: list[int]) -> None:
    heads = ["Turns", "Ran in", "Replayed and drawn in", "Share", "A turn", "As a command", "Export", "File"]
    print("|", " | ".join([*heads, "Fork, to its first reply"]), "|\n" + "| --- " * (len(heads) + 1) + "|")
    await warm_up(client)
    path, ran = stage.home / "quotes.freewheel.gz", 0.0
    for done, turns in zip([0, *lengths], lengths, strict=False):
        ran += await timed(converse(client.session(SESSION), turns - done))
        exported = await timed(export(client, path))
        took = statistics.median([await timed(replay_and_draw(path, turns)) for _ in range(REPEATS)])
        whole, forked = await timed(command(stage, path)), await timed(fork_and_ask(client))
        print(
            f"| {turns:,} | {ran:.1f} s | {took:.2f} s | {took / ran:.1%} | {took / turns * 1000:.1f} ms "
            f"| {whole:.2f} s | {exported:.2f} s | {path.stat().st_size / 1e6:.2f} MB | {forked:.2f} s |",
            flush=True,
        )


async def main(lengths: list[int]) -> None:
    async with alone() as stage:
        await measure(stage, await stage.client(), lengths)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.replay", description=__doc__)
    parser.add_argument("turns", nargs="*", type=int, default=[200, 700], help="such as 200 2000")
    uvloop.run(main(sorted(set(parser.parse_args().turns))))
