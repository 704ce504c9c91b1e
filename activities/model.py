"""The model call. A failure comes back as a result, since it is the workflow that decides on a retry and logs it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal

import structlog
from pydantic_core import to_json
from temporalio.service import RPCError

from freewheel.activities import compaction
from freewheel.activities.agents import Brief
from freewheel.activities.site import Site, every_second, user_cancelled
from freewheel.activities.transcripts import Transcripts
from freewheel.errors import FreewheelError, NotStored, StoreError
from freewheel.log import jobs
from freewheel.log.messages import Messages
from freewheel.log.transcript import STORED_BLOCK, sheddable
from freewheel.log.values import INLINE_BYTES, Block, Delta, Plan
from freewheel.observability import calls as observed
from freewheel.providers import ModelError

MAX_REPLY_BYTES = 1024 * 1024
UNKNOWN_TOOL = Plan(effect="read", inline=True)
"""The tool activity then tells the model that there is no such tool."""

log = structlog.get_logger("freewheel.model")


class Model:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._transcripts = Transcripts(site)

    async def step(self, job: jobs.Step) -> jobs.ModelResult:
        result, stream = jobs.ModelResult(), _Stream(self._site, job.seq)
        messages = Messages()

        async def ask(brief: Brief) -> None:
            nonlocal messages
            if brief.profile.digest != job.profile:
                result.profile = brief.profile
            if brief.digest != job.prompt:
                result.prompt = brief.digest, await self._site.files.put_value(brief.prompt)
            # Thinking is bound to the prompt that it was made under.
            messages = (await self._transcripts.at(job)).messages(thinking=brief.digest == job.prompt)
            done = await observed.complete(brief.provider, brief.prompt, messages, stream.add)
            tools = brief.definition.tools
            result.reply = jobs.Reply(
                blocks=await self._lighten(done.blocks),
                stop=done.stop,
                usage=done.usage,
                model=done.model,
                request=messages.digest(brief.digest),
                plans=[
                    None if call.broken else tools[call.name].plan if call.name in tools else UNKNOWN_TOOL
                    for call in done.calls
                ],
            )

        stop = every_second(stream.repeat)
        try:
            result.failure = await self._attempt(job, ask)
            if result.failure and result.failure.fault == "invalid":
                result.failure.sheds = sheddable(messages)
        except asyncio.CancelledError:
            if not user_cancelled():
                raise
            result.partial = stream.text()
        finally:
            stop()
        return result

    async def compact(self, job: jobs.Compact) -> jobs.ModelResult:
        result = jobs.ModelResult()

        async def summarise(brief: Brief) -> None:
            result.summary = await compaction.summarise(brief, await self._transcripts.at(job), job)

        result.failure = await self._attempt(job, summarise)
        return result

    async def _attempt(
        self, job: jobs.ModelJob, work: Callable[[Brief], Awaitable[None]]
    ) -> jobs.Failure | None:
        structlog.contextvars.bind_contextvars(turn=job.turn)
        try:
            with self._site.agents.use() as opened:
                instructions = (
                    await self._site.files.get_value(job.instructions) if job.instructions else None
                )
                brief = opened.brief(job.agent, job.model, instructions)
                if job.overspent >= (limit := brief.profile.limits.max_daily_tokens):
                    raise FreewheelError(
                        f"The session used all of its {limit:,} tokens for the day (UTC). "
                        "Agent(max_daily_tokens=) sets that."
                    )
                await work(brief)
        except ModelError as error:
            return jobs.Failure(fault=error.fault, error=str(error)[:2000], retry_after=error.retry_after)
        except (FreewheelError, RPCError) as error:
            passing = isinstance(error, StoreError | RPCError) and not isinstance(error, NotStored)
            return jobs.Failure(fault="transient" if passing else "fatal", error=str(error)[:2000])
        except Exception as error:
            log.exception("the model call failed")
            return jobs.Failure(
                fault="fatal", error=f"The worker raised {type(error).__name__}. Its log has more."
            )
        return None

    async def _lighten(self, blocks: list[Block]) -> list[Block]:
        """Put large blocks that only the model reads, such as a fetched page, in the store."""
        light, size = [], 0
        for block in blocks:
            data = to_json(block)
            opaque = block["type"] not in ("text", "tool_use")
            if opaque and (len(data) > INLINE_BYTES or size > MAX_REPLY_BYTES // 4):
                light.append(
                    {"type": STORED_BLOCK, "blob": (await self._site.files.put_blob(data)).model_dump()}
                )
            else:
                light.append(block)
                size += len(data)
        if size > MAX_REPLY_BYTES:
            raise ModelError(f"The reply has {size:,} bytes, and the limit is {MAX_REPLY_BYTES:,}.", "fatal")
        return light


class _Stream:
    """Publishes a reply as it is written."""

    def __init__(self, site: Site, step: int) -> None:
        self._live, self._session_id, self._step = site.live, site.session_id, step
        self._blocks: dict[int, tuple[Literal["text", "tool_input"], str | None, list[str]]] = {}
        self._lengths: dict[int, int] = {}

    def add(self, index: int, kind: Literal["text", "tool_input"], tool: str | None, text: str) -> None:
        self._blocks.setdefault(index, (kind, tool, []))[2].append(text)
        offset = self._lengths.get(index, 0)
        self._lengths[index] = offset + len(text)
        self._publish(index, offset, text)

    def repeat(self) -> None:
        """All of it again, for a viewer who has just joined or has missed a piece."""
        for index, (_, _, pieces) in self._blocks.items():
            self._publish(index, 0, "".join(pieces))

    def text(self) -> str:
        return "".join("".join(pieces) for kind, _, pieces in self._blocks.values() if kind == "text")

    def _publish(self, index: int, offset: int, text: str) -> None:
        kind, tool, _ = self._blocks[index]
        delta = Delta(step=self._step, index=index, kind=kind, tool=tool, offset=offset, text=text)
        self._live.publish(self._session_id, delta)
