"""What every page shares: its frame, its security policy, its assets, and how it fails."""

import json
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from freewheel.errors import FreewheelError
from freewheel.web.access import site_of
from freewheel.web.bodies import JsonRoute
from freewheel.web.console.templating import render
from freewheel.web.console.urls import Urls
from freewheel.web.errors import explain

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
}
_HEADINGS = {401: "Open the link", 403: "This page is for staff", 404: "Not found", 503: "Not available now"}

_assets = StaticFiles(directory=Path(__file__).parent / "static")
router = APIRouter()


@router.get("/static/{name}")
async def asset(request: Request, name: str) -> Response:
    response = await _assets.get_response(name, request.scope)
    response.headers["Cache-Control"] = "no-cache"
    return response


def html(body: str, status: int = 200) -> HTMLResponse:
    return HTMLResponse(body, status, HEADERS)


def page(request: Request, template: str, section: str, *, status: int = 200, **values: Any) -> HTMLResponse:
    site, caller = site_of(request), getattr(request.state, "caller", None)
    frame = {
        "urls": Urls.of(request),
        "section": section,
        "caller": caller,
        "agent": caller and site.definition().name,
        "staff": caller and (caller.is_staff or site.dev),
        "signed_in": site.cookie in request.cookies and not site.dev,
    }
    return html(render(template, **frame, **values), status)


def frame(message: dict[str, Any]) -> bytes:
    """One server-sent event."""
    return f"data: {json.dumps(message)}\n\n".encode()


class PageRoute(JsonRoute):
    """Answers an error in the form that the browser can show: a page, an event, or else the API's JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                return await handle(request)
            except (HTTPException, RequestValidationError, FreewheelError) as error:
                accepted = request.headers.get("accept", "")
                if "text/event-stream" in accepted:
                    # An EventSource tells its page nothing of a response that isn't a 200.
                    return Response(trouble_frame(request, error), media_type="text/event-stream")
                if "text/html" in accepted:
                    return _trouble_page(request, error)
                raise

        return guarded


unknown = APIRouter(route_class=PageRoute)


@unknown.get("/{_:path}")
async def no_such_page() -> None:
    raise HTTPException(404, "The console has no such page.")


def trouble_frame(request: Request, error: Exception) -> bytes:
    status, _, message = explain(request, error)
    message = "You are signed out. Reload the page to sign in." if status == 401 else message
    return frame({"trouble": message, "final": status in (401, 403, 404)})


def _trouble_page(request: Request, error: Exception) -> Response:
    status, _, message = explain(request, error)
    if status == 401 and not site_of(request).dev:
        return page(request, "sign_in.html", "", status=status)
    if status == 401:
        message = "Use the link that `freewheel dev` printed. It signs this browser in."
    heading = _HEADINGS.get(status, "That didn't work")
    return page(
        request,
        "trouble.html",
        "chat",
        status=status,
        heading=heading,
        message=message,
        retry=status in (429, 503),
    )
