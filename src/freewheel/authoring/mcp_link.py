"""The connection to one MCP server, which is made again whenever it is found broken."""

import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import httpx2
import structlog
from mcp import Client, InputRequiredRoundsExceededError, types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from freewheel.authoring.attempt import MAX_OUTPUT_BYTES, Interrupted
from freewheel.authoring.connections import MCPServer
from freewheel.authoring.context import ToolError

CONNECT_TIMEOUT = 60.0
"""Long enough for a launcher that downloads the server first."""
REFUSALS = (
    types.INVALID_PARAMS,
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)
"""The errors with which a server declines a call, as against failing in it."""
_TURNED_AWAY = {401: "the credentials are wrong", 403: "access is forbidden", 429: "it has too many requests"}
_NO_VERDICT = ("Unexpected content type", "server answered a request with 202")
"""The SDK gives these the code of a refusal, but the server took the request."""
log = structlog.get_logger("freewheel.agent")


class Unreachable(ToolError):
    def __init__(self, cause: str) -> None:
        super().__init__("The tool's server can't be reached, so the tool didn't run.", retryable=True)
        self.cause = cause


class TurnedAway(httpx2.RequestError):
    """By its HTTP status, so the server has done nothing."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}: {_TURNED_AWAY[status]}")
        self.passing = status == 429


class Link:
    """Lives on the tool loop."""

    def __init__(self, name: str, server: MCPServer, directory: Path) -> None:
        self._name, self._server, self._directory = name, server, directory
        self._client: asyncio.Future[Client | str] | None = None
        """The client, or why there is none."""
        self._hang_up = asyncio.Event()
        self._holders: set[asyncio.Task[None]] = set()
        self._in_doubt = False
        """A call failed. Many servers say that they have lost a session with an error like any other."""

    async def client(self) -> Client:
        """Raises `Unreachable`."""
        if self._client is None:
            self._client, self._hang_up = asyncio.get_running_loop().create_future(), asyncio.Event()
            holder = asyncio.create_task(self._hold(self._client, self._hang_up))
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        # Shielded, since other calls may be waiting for the same connection.
        client = await asyncio.shield(self._client)
        if isinstance(client, str):
            raise Unreachable(client)
        return client

    async def call(self, tool: str, arguments: dict[str, Any], *, once: bool) -> types.CallToolResult:
        client = await self.client()
        if once or self._in_doubt:
            # A server that died while idle would look like one that died in mid-call, and staff would be
            # asked about a call that was never sent.
            try:
                await client.session.list_tools()
            except (MCPError, ValidationError):
                self._drop(client)
                client = await self.client()
            self._in_doubt = False
        try:
            return await client.call_tool(tool, arguments)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            if isinstance(away := error.__cause__, TurnedAway):
                refused = f"The tool's server refused the call ({away}), so the tool didn't run."
                raise ToolError(refused, retryable=away.passing) from error
            self._drop(client)
            raise Interrupted(f"The connection to the MCP server {self._name} was lost.") from error
        except MCPError as error:
            self._in_doubt = True
            if error.code in REFUSALS and not error.message.startswith(_NO_VERDICT):
                raise ToolError(error.message) from error
            # This is also how a gateway's 504 arrives, which says nothing of what the server did.
            raise Interrupted(f"The MCP server {self._name} failed: {error.message}") from error
        except (ValidationError, InputRequiredRoundsExceededError) as error:
            raise Interrupted(f"The MCP server {self._name} gave no result that can be read.") from error

    async def close(self) -> None:
        if self._client and not self._client.done():
            for holder in self._holders:
                holder.cancel()
        self._hang_up.set()
        await asyncio.gather(*self._holders, return_exceptions=True)

    def _drop(self, client: Client) -> None:
        if self._client and self._client.done() and self._client.result() is client:
            self._client = None
            self._hang_up.set()

    async def _hold(self, ready: asyncio.Future[Client | str], hang_up: asyncio.Event) -> None:
        """The SDK's client has to be closed by the task that opened it, and a call's task doesn't last."""
        cause = "it was closed"
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT) as deadline, AsyncExitStack() as stack:
                client = Client(await self._transport(stack), cache=None, validate_tool_results=False)
                ready.set_result(await stack.enter_async_context(client))
                deadline.reschedule(None)
                await hang_up.wait()
        except Exception as error:
            cause = cause_of(error)
            log.warning("MCP connection failed", connection=self._name, cause=cause)
        finally:
            if self._client is ready:
                self._client = None
            if not ready.done():
                ready.set_result(cause)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        server = self._server
        if server.command:
            program, *arguments = map(str, server.command)
            parameters = StdioServerParameters(
                command=program, args=arguments, env=dict(server.env), cwd=self._directory
            )
            # The process's own stream: the chat replaces `sys.stderr` with one that a child can't inherit.
            return stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)
        # No read time-out, since the tool's own applies.
        timeout = httpx2.Timeout(CONNECT_TIMEOUT, read=None)
        http = await stack.enter_async_context(
            httpx2.AsyncClient(
                headers=dict(server.headers), timeout=timeout, event_hooks={"response": [_check_status]}
            )
        )
        return streamable_http_client(
            server.url or "",
            http_client=http,
            max_sse_event_size=MAX_OUTPUT_BYTES,
            keep_open_on_network_error=True,
        )


async def _check_status(response: httpx2.Response) -> None:
    """The SDK reports each of these as an internal error, which would leave a call's outcome unknown."""
    request = response.request
    # An older server may meet the probe for a newer protocol with any status, and the SDK then tries the older.
    probe = request.headers.get("mcp-method") == "server/discover"
    if response.status_code in _TURNED_AWAY and request.method == "POST" and not probe:
        raise TurnedAway(response.status_code)


def cause_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_TIMEOUT:g} s"
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    # Other messages can quote a header or the URL, and with it a credential.
    return str(error) if isinstance(error, MCPError | OSError | TurnedAway) else type(error).__name__
