"""The ASGI app. It keeps nothing of a session, so run as many as you like, alone or mounted in your own app."""

import inspect
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.responses import RedirectResponse
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from freewheel.authoring import Definition, load_agent
from freewheel.client import Client
from freewheel.errors import AgentError
from freewheel.observability import tracing
from freewheel.web import actions, agui, console, operations, reading, records, reference, signing
from freewheel.web.auth import Authenticator
from freewheel.web.browsers import origin_of
from freewheel.web.errors import handle_errors
from freewheel.web.limits import Allowances, BodyLimit
from freewheel.web.site import Site

RATE_LIMIT = 600
_HEADERS = {b"cache-control": b"no-store", b"x-content-type-options": b"nosniff", b"x-frame-options": b"DENY"}


def create_app(
    agent: Definition | Callable[[], Definition] | str | os.PathLike[str] = "agent",
    client: Client | None = None,
    *,
    authenticate: Authenticator | None = None,
    rate_limit: int = RATE_LIMIT,
    allow_origins: Sequence[str] = (),
    temporal_ui_url: str | None = None,
) -> FastAPI:
    """With no `client`, it connects on first use. With no `authenticate`, the agent must have an `auth.py`.

    `rate_limit` is each caller's requests a minute, or 0 for none. Pages at `allow_origins` may call the API with a
    bearer token. `temporal_ui_url` is linked from the console, and may use the codec route.
    """
    loaded = load_agent(agent) if isinstance(agent, str | os.PathLike) else agent
    definition: Callable[[], Definition] = (lambda: loaded) if isinstance(loaded, Definition) else loaded
    site = Site(
        definition=definition,
        authenticate=authenticate or authenticator_of(definition()),
        allowances=Allowances(rate_limit),
        temporal_ui_url=temporal_ui_url,
        given_client=client,
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await site.close()
        await tracing.flush()

    app = reference.DescribedApp(
        title="Freewheel",
        version=version("freewheel"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        responses={"4XX": reference.ERROR, "5XX": reference.ERROR},
    )
    app.state.site = site
    handle_errors(app)
    for router in (
        actions.router,
        reading.router,
        actions.staff,
        records.router,
        agui.router,
        signing.router,
    ):
        app.include_router(router, prefix="/v1")
    app.include_router(operations.router)
    app.include_router(reference.router)
    app.include_router(console.router, prefix="/console")
    app.add_api_route("/", _to_console, include_in_schema=False)
    app.add_middleware(BodyLimit)
    origins = [origin if origin == "*" else origin_of(origin) for origin in allow_origins]
    app.add_middleware(BrowserHeaders, origins, temporal_ui_url and origin_of(temporal_ui_url))
    return app


def authenticator_of(agent: Definition) -> Authenticator:
    file = agent.directory / "auth.py"
    module = agent.module("auth")
    if module is None:
        raise AgentError(
            f"{file} is missing, so nobody could be let in. Define `async def authenticate(request)` there, or take "
            "one from freewheel.web.auth. To try the agent on this machine, run `freewheel dev`."
        )
    authenticate: Authenticator | None = getattr(module, "authenticate", None)
    if authenticate is None or not inspect.iscoroutinefunction(authenticate):
        raise AgentError(f"{file} must define `async def authenticate(request) -> Caller | None`.")
    return authenticate


async def _to_console(request: Request) -> RedirectResponse:
    return RedirectResponse(f"{request.scope.get('root_path', '')}/console/")


class BrowserHeaders:
    """CORS, and the headers that each response has unless it sets its own."""

    def __init__(self, app: ASGIApp, origins: Sequence[str], ui_origin: str | None) -> None:
        self._api = self._codec = app
        if origins:
            self._api = CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=["Retry-After"])
        if ui_origin:
            self._codec = CORSMiddleware(app, [ui_origin], ["POST"], ["*"], allow_credentials=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = list(message.get("headers", ()))
                own = {name for name, _ in headers}
                message["headers"] = headers + [each for each in _HEADERS.items() if each[0] not in own]
            await send(message)

        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        await (self._codec if path.startswith("/codec/") else self._api)(scope, receive, with_headers)
