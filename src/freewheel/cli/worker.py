"""`freewheel worker`."""

import asyncio
import signal
from contextlib import AsyncExitStack

from freewheel.cli.options import AGENT, AgentDir
from freewheel.cli.process import collect_from_now_on


async def worker(*, agent: AgentDir = AGENT) -> None:
    """Run the agent's sessions. SIGTERM or Ctrl-C lets running calls finish first, and a second one doesn't wait."""
    from freewheel import logs
    from freewheel.settings import load_settings

    settings = load_settings()
    logs.configure(settings.log_level, settings.log_format)

    import structlog
    from temporalio.client import Client

    from freewheel.client.remote import reaching
    from freewheel.connection import connect
    from freewheel.errors import FreewheelError
    from freewheel.observability.tracing import spans
    from freewheel.worker import FreewheelPlugin, run_worker

    log = structlog.get_logger("freewheel.worker")
    if tracing := spans():
        tracing.make_global()
    plugin = FreewheelPlugin(agent, settings=settings)
    polling: list[Client] = []
    async with AsyncExitStack() as stack:
        if settings.health_port is not None:
            from freewheel.observability.health import Health

            health = Health(settings.task_queue, lambda: polling[0] if polling else None)
            port = await stack.enter_async_context(health.serving(settings.health_host, settings.health_port))
            log.info("health checks served", host=settings.health_host, port=port)
        temporal = await connect(settings)
        try:
            with reaching():
                async with run_worker(plugin, temporal):
                    collect_from_now_on()
                    polling.append(temporal)
                    await _told_to_stop()
                    polling.clear()
                    log.info("worker draining")
        except RuntimeError as error:
            # How the SDK reports what it can't retry, such as a revoked certificate.
            raise FreewheelError(f"The worker stopped: {error.__cause__ or error}") from error
    log.info("worker stopped")


async def _told_to_stop() -> None:
    loop, told = asyncio.get_running_loop(), asyncio.Event()
    signals = (signal.SIGTERM, signal.SIGINT)

    def on_signal(*_: object) -> None:
        for each in signals:
            signal.signal(each, signal.SIG_DFL)
        loop.call_soon_threadsafe(told.set)

    for each in signals:
        signal.signal(each, on_signal)
    await told.wait()
