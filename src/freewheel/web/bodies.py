"""The bodies of requests and responses."""

from codecs import BOM_UTF8
from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Annotated, Any, Self, TypeVar

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from freewheel.client import SessionInfo
from freewheel.log import inputs as i
from freewheel.log.values import Caller

M = TypeVar("M", bound=BaseModel)

CUSTOMER_NEEDS: list[i.Need] = ["request", "handoff", "failed"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", val_json_bytes="base64")


class Upload(Body):
    name: i.Name
    data: bytes = Field(description="A PNG, JPEG, GIF, WebP or PDF file, in base64.")


InputId = Annotated[i.Name | None, Field(description="Send the same id again, and it counts once.")]


class NewMessage(Body):
    text: i.Text = ""
    id: InputId = None
    queue: bool = Field(False, description="Wait for a turn of its own, and don't join the running one.")
    attachments: list[Upload] = Field([], max_length=i.MAX_ATTACHMENTS)


class NewSession(Body):
    owner: i.SmallCaller | None = Field(None, description="For staff: begin it on somebody's behalf.")


class Notification(Body):
    name: i.Name
    data: i.Data = None
    wake: bool = Field(True, description="If false, it only adds context.")
    id: InputId = None


class Denial(Body):
    note: i.Reason = ""


class Answer(Body):
    text: i.Words


class Writing(Body):
    text: i.Words
    id: InputId = None


class Reason(Body):
    reason: i.Reason = ""


class Resolution(Body):
    output: i.Data = Field(None, description="Give this, even as null, if the call took effect.")
    error: i.Reason | None = Field(None, description="Give this instead if it had none.")


class NewValue(Body):
    value: i.Data


class Erasing(Body):
    session: str | None = Field(None, description="Its subagents' sessions go with it, and its forks stay.")
    owner: i.Name | None = Field(None, description="All of this owner's instead, with their forks.")
    dry_run: bool = Field(False, description="Only say what would be erased.")


class Credentials(Body):
    token: str = Field(pattern=r"^[!-~]+$", max_length=4000)


class Accepted(BaseModel):
    id: str


class Cancelled(BaseModel):
    cancelled: bool = Field(description="False if no turn was running.")


class Retried(BaseModel):
    sessions: list[str]


class Summary(BaseModel):
    id: str
    owner: Caller | None
    ended: bool
    needs: list[i.Need] = Field(description="Why it waits for a person.")
    parent: str | None = Field(description="For a subagent's session.")
    origin: str | None = Field(description="For a fork.")
    started: datetime = Field(description="When its latest run did.")

    @classmethod
    def of(cls, info: SessionInfo, caller: Caller) -> Self:
        summary = cls.model_validate(info, from_attributes=True)
        if not caller.is_staff:
            summary.owner = Caller(id=caller.id, role=caller.role)
            summary.needs = [need for need in info.needs if need in CUSTOMER_NEEDS]
        return summary


class Listing(BaseModel):
    sessions: list[Summary]
    more: bool


class _StrictRequest(Request):
    async def json(self) -> Any:
        try:
            return from_json((await self.body()).removeprefix(BOM_UTF8), allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(422, f"body: isn't JSON ({error})") from None


class JsonRoute(APIRoute):
    """Python's own parser lets through what can't be stored: NaN, and half of a surrogate pair."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly


# For the routes that take large bodies. FastAPI would read one before it knew the caller.


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_json(request: Request, model: type[M]) -> M:
    if media_type(request) != "application/json":
        raise HTTPException(415, "Set Content-Type to application/json.")
    try:
        return model.model_validate_json((await request.body()).removeprefix(BOM_UTF8))
    except ValidationError as error:
        raise in_body(error) from None


def in_body(error: ValidationError) -> RequestValidationError:
    return RequestValidationError([{**each, "loc": ("body", *each["loc"])} for each in error.errors()])


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """With its definitions written in place, since OpenAPI would look for them at the root of the document."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs")

    def inline(part: Any) -> Any:
        if isinstance(part, list):
            return [inline(each) for each in part]
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            return inline(definitions[part["$ref"].rpartition("/")[2]])
        return {name: inline(each) for name, each in part.items()}

    return dict(inline(schema))
