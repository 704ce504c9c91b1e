"""The routes for those who run the service: health, and decoding for the Temporal UI."""

from typing import Literal

from fastapi import APIRouter, HTTPException, Request, Response
from google.protobuf import json_format
from pydantic import BaseModel
from temporalio.api.common.v1 import Payloads

from freewheel.errors import FreewheelError, Unavailable
from freewheel.observability.health import answers
from freewheel.web.access import Staff, TheClient, current_caller, identify, site_of, staff_only
from freewheel.web.bodies import Retried
from freewheel.web.browsers import origin_of
from freewheel.web.limits import allow_upload

router = APIRouter(tags=["Operations"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz", openapi_extra={"security": []})
async def health() -> Health:
    """The process is alive."""
    return Health()


@router.get("/readyz", openapi_extra={"security": []})
async def readiness(client: TheClient) -> Health:
    """Temporal answers. The store isn't asked, since a text message needs none."""
    if not await answers(client.temporal):
        raise Unavailable("Temporal can't be reached.")
    return Health()


@router.post("/v1/retry-failed")
async def retry_failed(_: Staff, client: TheClient) -> Retried:
    """For staff: retry the last turn of every session in which it failed."""
    return Retried(sessions=await client.retry_failed())


@router.post("/codec/{direction}", include_in_schema=False)
async def convert_payloads(direction: Literal["decode", "encode"], request: Request) -> Response:
    """Temporal's codec server protocol, for staff."""
    site = site_of(request)
    from_ui = site.temporal_ui_url and request.headers.get("origin") == origin_of(site.temporal_ui_url)
    await staff_only(await (identify(request) if from_ui else current_caller(request)))
    allow_upload(request)
    try:
        payloads = list(json_format.Parse(await request.body(), Payloads()).payloads)
    except (json_format.ParseError, UnicodeError):
        raise HTTPException(422, 'The body must be Temporal\'s {"payloads": [...]}.') from None
    if codec := (await site.client()).temporal.data_converter.payload_codec:
        try:
            payloads = await (codec.decode(payloads) if direction == "decode" else codec.encode(payloads))
        except FreewheelError as error:
            raise HTTPException(422, str(error)) from None
    return Response(json_format.MessageToJson(Payloads(payloads=payloads)), media_type="application/json")
