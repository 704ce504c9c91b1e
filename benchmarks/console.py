"""How long the console's pages take for a long session, beside a short one: python -m benchmarks.console"""

import argparse
import asyncio
import secrets
import statistics
import sys
import time

import httpx2
import jwt

from .conversing import converse
from .stage import alone

SHORT, REPEATS = 20, 15


async def measure(long: int) -> None:
    async with alone() as stage:
        secret = stage.env["BIKESHOP_JWT_SECRET"] = secrets.token_hex(32)
        claims = {"sub": "desk", "role": "staff", "exp": int(time.time()) + 3600}
        token = jwt.encode(claims, jwt.Key.load(secret, "HS256"))
        port = await stage.serve(sys.executable, "-m", "freewheel", "serve", "--rate-limit", "0", "--port")
        await stage.run(["warm-up"], 1)
        client = await stage.client()
        for turns in (SHORT, long):
            await converse(client.session(f"quotes-{turns}"), turns)
        print(f"| Page | {SHORT} turns | {long:,} turns | Ratio |\n| --- | --- | --- | --- |")
        async with httpx2.AsyncClient(
            base_url=f"http://127.0.0.1:{port}/console/sessions/",
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
            timeout=60,
        ) as http:
            for view in ("chat", "desk", "debug"):
                times: dict[int, list[float]] = {SHORT: [], long: []}
                for _ in range(REPEATS):
                    for turns, taken in times.items():
                        began = time.perf_counter()
                        (await http.get(f"quotes-{turns}/{view}")).raise_for_status()
                        taken.append((time.perf_counter() - began) * 1000)
                few, many = map(statistics.median, times.values())
                print(f"| {view} | {few:.0f} ms | {many:.0f} ms | {many / few:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.console", description=__doc__)
    parser.add_argument("turns", nargs="?", type=int, default=2000, help="Each is really run first.")
    asyncio.run(measure(parser.parse_args().turns))
