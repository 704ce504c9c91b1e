"""The routes that take a session's whole record away: as a file, or for good."""

import asyncio
from urllib.parse import quote

import structlog
from fastapi import APIRouter, Depends, Response

from freewheel.client.erasure import Erasure
from freewheel.debugger import RecordingError, read_session
from freewheel.debugger.exports import as_export, file_name
from freewheel.errors import Refused
from freewheel.web.access import Staff, TheClient, TheInfo, staff_only
from freewheel.web.bodies import Erasing, JsonRoute

GZIP = "application/gzip"

router = APIRouter(tags=["Staff"], dependencies=[Depends(staff_only)], route_class=JsonRoute)
log = structlog.get_logger("freewheel.web")


@router.get(
    "/sessions/{session_id}/export", response_class=Response, responses={200: {"content": {GZIP: {}}}}
)
async def export(info: TheInfo, client: TheClient, caller: Staff) -> Response:
    """The file that `freewheel replay` opens. It is not encrypted."""
    recording = await read_session(client, info.id, runs=True)
    try:
        data = await asyncio.to_thread(as_export, recording)
    except RecordingError as error:
        raise Refused("conflict", str(error)) from None
    log.info("session exported", session=info.id, by=caller.id)
    disposition = f"attachment; filename*=UTF-8''{quote(file_name(info.id))}"
    return Response(data, headers={"Content-Disposition": disposition}, media_type=GZIP)


# With a body, in which a misspelt `dry_run` is refused. In a query it would be ignored.
@router.post("/erase")
async def erase(body: Erasing, client: TheClient, caller: Staff) -> Erasure:
    """Remove a session, or all of an owner's, for good. It answers once they are gone, which can take minutes."""
    erasure = await client.erase(body.session, owner=body.owner, dry_run=body.dry_run)
    if not body.dry_run:
        log.info("sessions erased", sessions=erasure.sessions, by=caller.id)
    return erasure
