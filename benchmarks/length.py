"""One very long session, a cold worker, and many idle sessions: python -m benchmarks.length [TURNS]"""

import argparse
import asyncio
from statistics import median

import uvloop
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest

from freewheel import Client

from .conversing import converse
from .stage import Stage, alone

COLD_SAMPLES = 15
"""A run apart, so that they span the time from one summary to the next, over which the context grows."""
HALF_A_RUN = 22
BATCHES, NEW_TURNS = 10, 11


async def grow(stage: Stage, client: Client, turns: int) -> None:
    """A machine's speed drifts over such a run, so new sessions take turns in between, as a yardstick."""
    heads = ["Turns", "A turn, p50", "p99", "In a new session", "Ratio", "Worker", "Stored a turn"]
    print("|", " | ".join(heads), "|\n" + "| --- " * len(heads) + "|")
    part, rows = turns // 10, []
    for done in range(part, turns + 1, part):
        taken, new = [], []
        for batch in range(BATCHES):
            taken += await converse(client.session("long"), part // BATCHES)
            young = client.session(f"new-{done}-{batch}")
            new += (await converse(young, NEW_TURNS))[1:]
            await young.end()  # Or it would stay in the worker's memory.
        memory, stored = stage.memory() / 1e6, await stage.stored("long")
        ratio, p99 = median(taken) / median(new), sorted(taken)[len(taken) * 99 // 100]
        rows.append((median(taken), ratio, memory))
        print(
            f"| {done:,} | {median(taken):.0f} ms | {p99:.0f} ms | {median(new):.0f} ms | {ratio:.2f} "
            f"| {memory:.0f} MB | {stored / done / 1e3:.1f} KB |",
            flush=True,
        )
    latency, relative, memory = (last / second for last, second in zip(rows[-1], rows[1], strict=True))
    print(
        f"\nThe last tenth against the second: latency {latency:.2f}x, or {relative:.2f}x by the yardstick; "
        f"memory {memory:.2f}x"
    )


async def to_mid_run(client: Client, session: str) -> None:
    """What a cold worker has to replay depends on how far the run has got, so each sample starts at the same point."""
    info = client.session(session).info
    run = (await info()).run_id
    while (await info()).run_id == run:
        await converse(client.session(session), 1)
    await converse(client.session(session), HALF_A_RUN)


async def first_turn(client: Client, session: str) -> float:
    # Otherwise the time would be that of waiting for the dead worker.
    reset = ResetStickyTaskQueueRequest(namespace="default", execution=WorkflowExecution(workflow_id=session))
    await client.temporal.workflow_service.reset_sticky_task_queue(reset)
    return (await converse(client.session(session), 1))[0]


async def open_cold(stage: Stage, client: Client, turns: int) -> None:
    await converse(client.session("short"), turns // 20)
    taken: dict[str, list[float]] = {"short": [], "long": []}
    for _ in range(COLD_SAMPLES):
        await converse(client.session("warm-up"), 3)
        for session in taken:
            await to_mid_run(client, session)
        await stage.restart_freewheel()
        await first_turn(client, "warm-up")
        for session, samples in taken.items():
            samples.append(await first_turn(client, session))
    short, long = map(median, taken.values())
    print(
        f"The first turn on a cold worker: {short:.0f} ms after {turns // 20:,} turns, "
        f"{long:.0f} ms after {turns:,} ({long / short:.2f}x)"
    )
    for session, samples in taken.items():
        print(f"  {session}: {', '.join(f'{sample:.0f}' for sample in samples)} ms")


async def idle(stage: Stage, client: Client, sessions: int) -> None:
    memory = []
    for start in range(0, sessions, 25):
        await asyncio.gather(*(converse(client.session(f"idle-{n}"), 1) for n in range(start, start + 25)))
        memory.append(stage.memory() / 1e6)
    half, whole = memory[len(memory) // 2 - 1], memory[-1]
    print(f"The worker: {half:.0f} MB with {sessions // 2:,} idle sessions, {whole:.0f} MB with {sessions:,}")


async def main(turns: int) -> None:
    async with alone() as stage:
        client = await stage.client()
        await grow(stage, client, turns)
        await open_cold(stage, client, turns)
        await idle(stage, client, turns * 3 // 10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.length", description=__doc__)
    parser.add_argument("turns", nargs="?", type=int, default=10_000)
    uvloop.run(main(parser.parse_args().turns))
