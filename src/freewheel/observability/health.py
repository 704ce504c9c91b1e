"""A worker's /healthz, /readyz and /metrics."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.service import RPCError

from freewheel.observability.metrics import count_waiting
from freewheel.ports import listen
from freewheel.serving import serving

PROBE_SECONDS = 2


async def answers(temporal: Client) -> bool:
    """By the request that connecting makes. Temporal Cloud refuses gRPC's health check to a namespace's API key."""
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            await temporal.workflow_service.get_system_info(GetSystemInfoRequest())
    except (RPCError, TimeoutError):
        return False
    return True


class Health:
    """Answers on the worker's own event loop, so that a stuck loop fails /healthz."""

    def __init__(self, task_queue: str, polling: Callable[[], Client | None]) -> None:
        """`polling` gives the worker's client, for as long as the worker takes tasks."""
        self._task_queue = task_queue
        self._polling = polling

    @asynccontextmanager
    async def serving(self, host: str, port: int) -> AsyncIterator[int]:
        """Gives the port, which the system chooses if `port` is 0."""
        routes = [
            Route("/healthz", self._alive),
            Route("/readyz", self._ready),
            Route("/metrics", self._metrics),
        ]
        listener = listen(host, port, "Change FREEWHEEL_HEALTH_PORT or FREEWHEEL_HEALTH_HOST.")
        async with serving(Starlette(routes=routes), listener):
            yield listener.getsockname()[1]

    async def _alive(self, _: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def _ready(self, _: Request) -> Response:
        if not (temporal := self._polling()):
            return PlainTextResponse("starting or draining\n", 503)
        if not await answers(temporal):
            return PlainTextResponse("Temporal can't be reached\n", 503)
        return PlainTextResponse("ok\n")

    async def _metrics(self, _: Request) -> Response:
        if temporal := self._polling():
            await count_waiting(temporal, self._task_queue)
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
