"""The web app of `freewheel dev`. Importing this costs little: FastAPI loads while the chat is already open."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING

import structlog

from freewheel.ports import listen_locally

if TYPE_CHECKING:
    from freewheel.authoring.definition import Definition
    from freewheel.client import Client

log = structlog.get_logger("freewheel.web")


@asynccontextmanager
async def serve_dev(
    client: "Client",
    definition_getter: Callable[[], "Definition"],
    temporal_ui_url: str | None = None,
    port: int = 8000,
) -> AsyncIterator[str]:
    """Serve on loopback for the length of the block, on another port if `port` is taken.

    It gives the link to print. The link holds a secret, which also works as a bearer token.
    """
    secret, stopping = secrets.token_urlsafe(24), asyncio.Event()

    async def serve(listener: socket.socket) -> None:
        try:
            await asyncio.to_thread(import_module, "freewheel.web.local")
            from freewheel.serving import serving
            from freewheel.web.local import local_app

            if not stopping.is_set():
                app = local_app(client, definition_getter, temporal_ui_url, listener.getsockname()[1], secret)
                async with serving(app, listener):
                    await stopping.wait()
        except Exception:
            log.exception("the web console stopped")
        finally:
            listener.close()

    # Connections queue here until the app has loaded.
    listener = listen_locally(port)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/?key={secret}"
    task = asyncio.create_task(serve(listener))
    try:
        yield url
    finally:
        stopping.set()
        await task
