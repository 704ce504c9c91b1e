"""One shape for every error: `{"error": {"code": ..., "message": ...}}`."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from freewheel.errors import FreewheelError, Refused, SessionNotFound

_STATUSES = {"invalid": 422, "forbidden": 403, "not_found": 404, "full": 429}
"""Each other refusal is a 409."""
_CODES = {
    400: "invalid",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "too_large",
    415: "unsupported_media_type",
    422: "invalid",
    429: "rate_limited",
}

log = structlog.get_logger("freewheel.web")


class Problem(BaseModel):
    code: str
    message: str


class Failure(BaseModel):
    error: Problem


def failure(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # A message may quote a field's name, and JSON allows names that UTF-8 can't encode.
    problem = Problem(code=code, message=message.encode(errors="replace").decode())
    return Response(Failure(error=problem).model_dump_json(), status, headers, "application/json")


def explain(request: Request, error: Exception) -> tuple[int, str, str]:
    """The status, code and message that this request's caller gets for an error."""
    match error:
        case HTTPException(status_code=404, detail="Not Found"):
            return 404, "not_found", "There is nothing at this path. /docs lists the routes."
        case HTTPException(status_code=405):
            return 405, _CODES[405], f"This path doesn't take {request.method}. /docs lists the routes."
        case HTTPException():
            status = error.status_code
            return status, _CODES.get(status, HTTPStatus(status).name.lower()), error.detail
        case RequestValidationError(body=bytes()):
            return 415, "unsupported_media_type", "Set Content-Type to application/json."
        case RequestValidationError():
            return 422, "invalid", "; ".join(map(_describe, error.errors()[:5]))
        case ClientDisconnect():
            return 400, "invalid", "The connection closed before the body ended."
        case SessionNotFound():
            return 404, "not_found", "There is no such session."
        case Refused():
            return _STATUSES.get(error.code, 409), error.code, str(error)
        case FreewheelError():
            log.warning("a request couldn't be served", cause=str(error))
            # The cause names task queues, addresses and paths.
            caller = getattr(request.state, "caller", None)
            plain = "The service is unavailable. Try again shortly."
            return 503, "unavailable", str(error) if caller and caller.is_staff else plain
    return 500, "internal", "Something went wrong on our side."


def _describe(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "json_invalid":
        return f"body: isn't JSON ({problem['ctx']['error']})"
    return f"{'.'.join(map(str, problem['loc']))[:100]}: {problem['msg']}"


def handle_errors(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> Response:
        status, code, message = explain(request, error)
        headers = {"Retry-After": "1"} if status in (429, 503) else {}
        return failure(status, code, message, {**headers, **(getattr(error, "headers", None) or {})})

    for kind in (HTTPException, RequestValidationError, ClientDisconnect, FreewheelError, Exception):
        app.add_exception_handler(kind, respond)
