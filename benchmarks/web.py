"""What HTTP adds to a turn, with and without idle streams, and how fast long sessions open: python -m benchmarks.web"""

import argparse
import asyncio
import statistics
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial

import httptools
import jwt
from pydantic_core import from_json, to_json

from freewheel import Caller, Client

from . import quote
from .conversing import converse
from .stage import alone

SECRET = "only-for-this-benchmark-on-loopback"
CUSTOMER, STAFF = Caller(id="cust_1"), Caller(id="desk_1", role="staff")
WARM_UP, SHORT, LAST_EVENTS = 5, 20, 200
Job = Callable[[], Awaitable[object]]


class Connection:
    """A bare HTTP client, so that a client library's own time isn't counted as the server's."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, caller: Caller) -> None:
        self._reader, self._writer, self.close = reader, writer, writer.close
        claims = {"sub": caller.id, "role": caller.role, "exp": time.time() + 3600}
        self._token = jwt.encode(claims, jwt.Key.from_secret(SECRET))

    def on_body(self, data: bytes) -> None:
        self._body += data

    def on_message_complete(self) -> None:
        self._complete = True

    async def request(self, method: str, path: str, body: bytes = b"", until: bytes | None = None) -> bytes:
        self._body, self._complete, parser = b"", False, httptools.HttpResponseParser(self)
        self._writer.write(
            f"{method} /v1/sessions/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {self._token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode()
            + body
        )
        while not self._complete and not (until and until in self._body):
            data = await self._reader.read(2**16)
            if not data:
                raise RuntimeError("The server hung up.")
            parser.feed_data(data)
        if parser.get_status_code() != 200:
            raise RuntimeError(f"{method} {path}: {self._body.decode()}")
        return self._body


class Bench:
    def __init__(self, client: Client, port: int, stack: AsyncExitStack) -> None:
        self.client, self.port, self.stack = client, port, stack
        self.turns: Counter[str] = Counter()

    async def connect(self, caller: Caller = CUSTOMER) -> Connection:
        connection = Connection(*await asyncio.open_connection("127.0.0.1", self.port), caller)
        return self.stack.enter_context(closing(connection))

    async def turn(self, session: str, http: Connection | None = None) -> None:
        if http:
            body = to_json({"text": quote.QUESTION})
            text = from_json(await http.request("POST", f"{session}/messages?wait=true", body))["text"]
        else:
            text = (await self.client.session(session, owner=CUSTOMER).ask(quote.QUESTION)).text
        self.turns[session] += 1
        if text != quote.reply(self.turns[session]):
            raise RuntimeError(f"Turn {self.turns[session]} of {session} got the wrong reply: {text}")

    async def compare_turns(self, streams: int, rounds: int) -> float:
        jobs: dict[str, Job] = {
            "Client": partial(self.turn, f"client-{streams}"),
            "HTTP": partial(self.turn, f"customer-{streams}", await self.connect()),
            # Only a customer who wrote in the last few seconds is spared that look.
            "HTTP, owner looked up": partial(self.turn, f"staff-{streams}", await self.connect(STAFF)),
        }
        return (await compare(f"A turn, {streams} streams open", jobs, rounds))["HTTP"]

    async def open_streams(self, count: int) -> None:
        """Each on a session of its own, by a customer of its own."""

        async def open_one(number: int) -> None:
            http = await self.connect(Caller(id=f"idle_{number}"))
            await http.request("PUT", f"idle-{number}")
            await http.request("GET", f"idle-{number}/events", until=b"session.started")

        for start in range(0, count, 20):
            await asyncio.gather(*map(open_one, range(start, min(start + 20, count))))

    async def compare_openings(self, turns: int, rounds: int) -> None:
        async def open_end(session: str, head: int) -> None:
            with closing(await self.connect()) as http:
                await http.request("GET", f"{session}/events?last={LAST_EVENTS}", until=b"id: %d\n" % head)

        async def compare_ends(state: str) -> None:
            jobs: dict[str, Job] = {
                f"{n:,} turns": partial(open_end, each.id, await each.head()) for n, each in sessions.items()
            }
            await compare(f"The last {LAST_EVENTS} events of an {state} session", jobs, rounds)

        sessions = {
            length: self.client.session(f"turns-{length}", owner=CUSTOMER) for length in (SHORT, turns)
        }
        for length, session in sessions.items():
            await converse(session, length)
        await compare_ends("open")
        for session in sessions.values():
            await session.end()
        await compare_ends("ended")


async def compare(what: str, jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    """In turns, so that a change in the machine's load falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(WARM_UP + rounds):
        for name, job in jobs.items():
            began = time.perf_counter()
            await job()
            samples[name].append(time.perf_counter() - began)
    medians = {name: statistics.median(times[WARM_UP:]) for name, times in samples.items()}
    for name, median in medians.items():
        row(what, name, median, next(iter(medians.values())))
    return medians


def row(what: str, how: str, seconds: float, base: float) -> None:
    print(f"| {what} | {how} | {seconds * 1000:.1f} ms | {seconds / base:.2f}x |", flush=True)


async def measure(streams: int, turns: int, rounds: int) -> None:
    async with alone() as stage:
        await stage.run(["warm-up"], WARM_UP)
        stage.env["BIKESHOP_JWT_SECRET"] = SECRET
        port = await stage.serve(
            sys.executable, "-m", "freewheel", "serve", "--rate-limit", "100000", "--port"
        )
        async with AsyncExitStack() as stack:
            bench = Bench(await stage.client(), port, stack)
            print("| What | How | Median | Ratio |\n| --- | --- | --- | --- |")
            quiet = await bench.compare_turns(0, rounds)
            await bench.open_streams(streams)
            crowded = await bench.compare_turns(streams, rounds)
            row("A turn over HTTP", f"{streams} streams against none", crowded, quiet)
            await stack.aclose()
            await bench.compare_openings(turns, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.web", description=__doc__)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--turns", type=int, default=2000, help="most of the run goes on making these")
    parser.add_argument("--rounds", type=int, default=25)
    given = parser.parse_args()
    asyncio.run(measure(given.streams, given.turns, given.rounds))
