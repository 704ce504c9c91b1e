"""`freewheel serve`."""

from typing import Annotated

from cyclopts import Parameter, validators

from freewheel.cli.options import AGENT, AgentDir, Port
from freewheel.cli.process import collect_from_now_on

DRAIN_SECONDS = 25
KEEP_ALIVE_SECONDS = 75
"""Longer than a load balancer keeps an idle connection, so that it never sends on one that we are closing."""


async def serve(
    *,
    agent: AgentDir = AGENT,
    host: str = "127.0.0.1",
    port: Port = 8000,
    rate_limit: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 600,
    allow_origin: tuple[str, ...] = (),
) -> None:
    """Serve the HTTP API and the console. The agent must have an auth.py, and a worker must run beside it.

    Args:
        host: The address to listen on.
        port: The port to listen on.
        rate_limit: Each caller's requests a minute, or 0 for no limit.
        allow_origin: A site whose pages may call the API with a bearer token. Repeat it for more.
    """
    import structlog
    import uvicorn

    from freewheel import logs
    from freewheel.authoring import load_agent
    from freewheel.client import Client
    from freewheel.observability.tracing import spans
    from freewheel.ports import listen
    from freewheel.settings import load_settings
    from freewheel.web.app import authenticator_of, create_app

    settings = load_settings()
    logs.configure(settings.log_level, settings.log_format)
    if tracing := spans():
        tracing.make_global()  # FastAPI then makes a span of each request.
    definition = load_agent(agent)
    authenticate = authenticator_of(definition)
    collect_from_now_on()

    async with await Client.connect(settings) as client:
        await client.check()
        app = create_app(
            definition,
            client,
            authenticate=authenticate,
            rate_limit=rate_limit,
            allow_origins=allow_origin,
            temporal_ui_url=settings.temporal_ui_url,
        )
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        with listen(host, port, "Choose another with --port or --host.") as listener:
            log = structlog.get_logger("freewheel.web")
            log.info("serving", agent=definition.name, host=host, port=listener.getsockname()[1])
            await uvicorn.Server(config).serve([listener])
