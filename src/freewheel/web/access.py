"""Who is calling, and which sessions they reach. Routes take these as FastAPI dependencies."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from freewheel.authoring.definition import Definition
from freewheel.client import Client, Session, SessionInfo
from freewheel.errors import AgentError, Refused, SessionNotFound
from freewheel.log.events import Event
from freewheel.log.standing import Standing
from freewheel.log.values import Caller, Delta, same_person
from freewheel.web.audience import may_see_slot, visible
from freewheel.web.auth import bearer_token
from freewheel.web.browsers import refuse_other_pages, with_token
from freewheel.web.site import Site

RECHECK_SECONDS = 5.0
"""How long an answer about a token or an owner is relied on. Tokens expire, and an erased id can be used again."""
_MAX_ADMITTED = 10_000


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def identify(request: Request) -> Caller:
    """By the bearer token, or else the cookie. It is for the route to ask which page sent a cookie."""
    site = site_of(request)
    token = None if bearer_token(request) else request.cookies.get(site.cookie)
    caller = await site.authenticate(with_token(request, token) if token else request)
    if caller is None:
        raise HTTPException(401, "Send a valid token, or sign in.", {"WWW-Authenticate": "Bearer"})
    if not isinstance(caller, Caller):
        raise AgentError(f"authenticate must return a Caller or None, not {type(caller).__name__}.")
    request.state.caller = caller
    return caller


async def current_caller(request: Request) -> Caller:
    if not bearer_token(request):
        refuse_other_pages(request)
    caller = await identify(request)
    site_of(request).allowances.spend(caller.id)
    return caller


async def current_site(request: Request) -> Site:
    return site_of(request)


async def current_client(request: Request) -> Client:
    return await site_of(request).client()


async def current_agent(request: Request) -> Definition:
    return site_of(request).definition()


TheSite = Annotated[Site, Depends(current_site)]
TheClient = Annotated[Client, Depends(current_client)]
TheAgent = Annotated[Definition, Depends(current_agent)]
TheCaller = Annotated[Caller, Depends(current_caller)]


async def staff_only(caller: TheCaller) -> Caller:
    if not caller.is_staff:
        raise HTTPException(403, 'This takes a caller whose role is "staff" or "system".')
    return caller


Staff = Annotated[Caller, Depends(staff_only)]


def may_reach(info: SessionInfo, caller: Caller) -> bool:
    """A subagent's session and a fork have the customer as their owner, but are the staff's business."""
    return caller.is_staff or (same_person(info.owner, caller) and not info.parent and not info.origin)


async def reach(client: Client, session_id: str, caller: Caller) -> SessionInfo:
    """Raises the same `SessionNotFound` for a session that is somebody else's as for one that doesn't exist."""
    session = client.session(session_id)
    try:
        info = await session.info()
    except Refused:
        # The id is that of another agent's session, or of some other workflow.
        if caller.is_staff:
            raise
    else:
        if may_reach(info, caller):
            return info
    raise SessionNotFound(f"There is no session {session_id}.")


async def begin(client: Client, session_id: str, caller: Caller, owner: Caller) -> SessionInfo:
    """Like `reach`, but a session that doesn't exist begins. Of two who race, the stored owner tells who won."""
    with suppress(SessionNotFound):
        return await reach(client, session_id, caller)
    if "/" in session_id or session_id in (".", ".."):
        raise Refused(
            "invalid", "A session's id must fit in a URL's path: it can't have a slash, or be . or .. alone."
        )
    session = client.session(session_id, owner=owner)
    with suppress(Refused):
        await session.start()
    return await reach(client, session_id, caller)


async def session_to_write(request: Request, session_id: str, caller: Caller, *, recall: bool) -> Session:
    """For a message, which may begin the session. With `recall`, a customer's recent admission still holds.

    That risks nothing: the workflow checks the caller of each input, and answers a stranger only with a refusal.
    """
    site = site_of(request)
    client, key = await site.client(), (session_id, caller.id)
    if recall and time.monotonic() < site.admitted.get(key, 0):
        return client.session(session_id, owner=caller)
    info = await begin(client, session_id, caller, caller)
    if not caller.is_staff:
        site.admitted[key] = time.monotonic() + RECHECK_SECONDS
        site.admitted.move_to_end(key)
        if len(site.admitted) > _MAX_ADMITTED:
            site.admitted.popitem(last=False)
    return client.session(session_id, owner=info.owner)


async def reachable_info(session_id: str, caller: TheCaller, client: TheClient) -> SessionInfo:
    return await reach(client, session_id, caller)


TheInfo = Annotated[SessionInfo, Depends(reachable_info)]


async def reachable_session(info: TheInfo, client: TheClient) -> Session:
    return client.session(info.id, owner=info.owner)


TheSession = Annotated[Session, Depends(reachable_session)]
"""The path's `{session_id}`, if the caller may reach it. Give each action `caller=`."""


@dataclass
class Viewer:
    """Reads a session as one caller may see it."""

    request: Request
    session: Session
    caller: Caller

    async def watch(self, after: int = 0, *, follow: bool = True) -> AsyncGenerator[Event | Delta, None]:
        """The log, and with `follow` the deltas. It raises once the caller has lost the right to read."""
        site, confirmed_until = site_of(self.request), 0.0
        async with aclosing(self.session.stream(after) if follow else self.session.events(after)) as items:
            async for item in items:
                if shown := visible(item, self.caller, site.definition()):
                    if time.monotonic() > confirmed_until:
                        await self.confirm()
                        confirmed_until = time.monotonic() + RECHECK_SECONDS
                    yield shown

    async def standing(self) -> Standing:
        """Unfiltered, so it is not for sending as it is."""
        standing = await self.session.standing()
        await self.confirm()
        return standing

    async def state(self, standing: Standing) -> dict[str, Any]:
        agent = site_of(self.request).definition()
        return {
            name: await self.session.value(stored)
            for name, stored in standing.slots.items()
            if may_see_slot(name, self.caller, agent)
        }

    async def confirm(self) -> None:
        """Call it after a read. Until a worker has opened a session, its owner is only the starter's claim."""
        caller = await identify(self.request)
        if (caller.id, caller.is_staff) != (self.caller.id, self.caller.is_staff):
            raise HTTPException(401, "The token now stands for another caller.")
        if not caller.is_staff:
            await reach(await site_of(self.request).client(), self.session.id, caller)


async def current_viewer(request: Request, session: TheSession, caller: TheCaller) -> Viewer:
    return Viewer(request, session, caller)


TheViewer = Annotated[Viewer, Depends(current_viewer)]


async def counted_stream(caller: TheCaller, site: TheSite) -> AsyncIterator[None]:
    """For a route that streams: it holds one of the caller's places until the response ends."""
    with site.allowances.stream(caller.id):
        yield
