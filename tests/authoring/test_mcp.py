import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mcp.types import MISSING_REQUIRED_CLIENT_CAPABILITY, URL_ELICITATION_REQUIRED
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from freewheel.errors import AgentError
from freewheel.log.outcomes import Gated, Lost
from freewheel.testing.loopback import Loopback

COMMAND = [sys.executable, str(Path(__file__).with_name("parts_server.py"))]


def connection(options):
    return {"connections/parts.py": f"connection = MCPServer({options})"}


@pytest.fixture
def http_server():
    """The URL, and a function that starts the server behind it."""
    processes = []
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def launch():
            processes.append(
                subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()])
            )

        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", launch
        for process in processes:
            process.kill()
            process.wait()


async def test_a_servers_tools_follow_the_connections_rules(start, call, monkeypatch):
    monkeypatch.setenv("WORKER_SECRET", "hunter2")
    runtime = await start(
        connection(
            f"command={COMMAND}, env={{'TOKEN': 'abc'}}, allow=['stock', 'order.place', 'token'], "
            "effects={'stock': 'read'}, approval={'order.place': lambda count: count > 10}"
        )
    )
    tools = runtime.definition.tools
    effects = {name: tool.plan.effect for name, tool in tools.items() if name.startswith("parts")}
    assert effects == {
        "parts_order_place": "at_most_once",
        "parts_stock": "read",
        "parts_token": "at_most_once",
    }
    assert (await runtime.run(call("parts_stock", {"part": "hub"}))).output.value["hub"] == 3
    assert "No such part" in (await runtime.run(call("parts_stock", {"part": "unicorn"}))).error
    for arguments in ({"part": 1}, {"part": "hub", "colour": "red"}):
        assert "didn't run" in (await runtime.run(call("parts_stock", arguments))).error
    assert (await runtime.run(call("parts_order_place", {"count": 2}))).output.value == "Ordered 2"
    assert await runtime.run(call("parts_order_place")) == Gated(summary="Parts order place")
    assert (await runtime.run(call("parts_token"))).output.value == "abc None"
    assert "abc" not in runtime.definition.prompt().model_dump_json() + repr(runtime.definition.connections)


async def test_a_stdio_server_that_exits_is_started_again(start, call):
    runtime = await start(connection(f"command={COMMAND}"))
    assert await runtime.run(call("parts_crash")) == Lost(
        reason="The connection to the MCP server parts was lost."
    )
    pid = (await runtime.run(call("parts_stock", {"part": "hub"}))).output.value["pid"]

    # A death between calls casts no doubt on the next one.
    os.kill(pid, signal.SIGKILL)
    last = (await runtime.run(call("parts_stock", {"part": "hub"}))).output.value["pid"]
    assert last != pid

    await runtime.__aexit__()
    assert "parts_stock" not in runtime.definition.tools
    with pytest.raises(ProcessLookupError):
        os.kill(last, 0)


async def test_an_http_server_gets_its_headers_and_is_found_again_after_a_crash(http_server, start, call):
    url, launch = http_server
    launch()
    runtime = await start(connection(f"url='{url}', headers={{'Authorization': 'Bearer abc'}}"))
    assert isinstance(await runtime.run(call("parts_crash")), Lost)
    launch()
    assert (await runtime.run(call("parts_token"))).output.value == "Bearer abc"


async def test_a_misspelt_approval_stops_start_up(start):
    with pytest.raises(AgentError, match=r"parts\.py: approval= names stok.*Did you mean stock\?"):
        await start(connection(f"command={COMMAND}, approval={{'stok': True}}"))


async def test_a_server_that_cannot_be_reached_stops_start_up_without_showing_credentials(start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"url='http://127.0.0.1:{closed.getsockname()[1]}/mcp?key=hunter2'"
        for options in (url, "command=['./no-such-program']", f"command=[{sys.executable!r}, '-c', '']"):
            with pytest.raises(AgentError, match=r"parts\.py: The MCP server can't be reached") as error:
                await start(connection(options))
            assert "hunter2" not in str(error.value)


class OlderServer:
    """Streamable HTTP with sessions, a tool to a page, and no 404 for a session that it has lost."""

    def __init__(self):
        self.session, self.answer = "first", {"result": {"content": [{"type": "text", "text": "3"}]}}
        self.cursors, self.overrides = {None: "order"}, {}

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        response = (
            self.respond(await request.json(), request) if request.method == "POST" else Response(None, 405)
        )
        await response(scope, receive, send)

    def respond(self, message, request):
        if "id" not in message:
            return Response(None, 202)
        head = {"jsonrpc": "2.0", "id": message["id"]}
        if override := self.overrides.get(message["method"]):
            return override
        if message["method"] == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "parts", "version": "1"}}
            body = {"result": {"protocolVersion": "2025-06-18", **about}}
        elif request.headers.get("mcp-session-id") != self.session:
            return JSONResponse({**head, "error": {"code": -32000, "message": "No valid session"}}, 400)
        elif message["method"] == "tools/list":
            cursor = (message.get("params") or {}).get("cursor")
            name = "stock" if cursor is None else cursor or "blank"
            more = {"nextCursor": self.cursors[cursor]} if cursor in self.cursors else {}
            body = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}}], **more}}
        else:
            body = self.answer
        event = f"event: message\ndata: {json.dumps(head | body)}\n\n"
        return Response(event, headers={"mcp-session-id": self.session}, media_type="text/event-stream")


@pytest.fixture
async def older(start):
    server = OlderServer()
    loopback = Loopback(server, 0)
    server.files = connection(f"url='{loopback.url}/mcp', effects={{'stock': 'read'}}")
    server.runtime = await start(server.files)
    yield server
    await server.runtime.__aexit__()
    loopback.stop()


async def test_a_session_that_the_server_has_lost_is_made_again_for_the_retry(older, call):
    older.session = "second"
    assert isinstance(await older.runtime.run(call("parts_stock")), Lost)
    assert (await older.runtime.run(call("parts_stock"))).output.value == "3"


async def test_a_result_of_megabytes_arrives_over_http(older, call):
    older.answer = {"result": {"content": [{"type": "text", "text": "x" * 2_000_000}]}}
    assert len((await older.runtime.run(call("parts_order"))).output.value) == 2_000_000


@pytest.mark.parametrize("code", [URL_ELICITATION_REQUIRED, MISSING_REQUIRED_CLIENT_CAPABILITY])
async def test_a_call_that_the_server_declines_is_an_error_and_not_an_unknown_outcome(older, call, code):
    older.answer = {"error": {"code": code, "message": "Sign in first"}}
    assert (await older.runtime.run(call("parts_order"))).error == "Sign in first"


async def test_a_call_that_is_turned_away_did_not_run_and_one_that_was_taken_may_have(older, call):
    for status in (401, 403, 429):
        older.overrides["tools/call"] = Response(None, status)
        outcome = await older.runtime.run(call("parts_order"))
        assert f"HTTP {status}" in outcome.error and outcome.retryable == (status == 429)
    older.answer = {"result": {"content": 3}}
    for response in (
        Response(None, 504),
        Response(None, 202),
        Response("<p>Done", media_type="text/html"),
        None,
    ):
        older.overrides["tools/call"] = response
        assert isinstance(await older.runtime.run(call("parts_order")), Lost)


async def test_an_error_that_is_only_structured_reaches_the_model(older, call):
    older.answer = {"result": {"content": [], "isError": True, "structuredContent": {"short": 2}}}
    assert (await older.runtime.run(call("parts_order"))).error == '{"short":2}'


async def test_listing_follows_an_empty_cursor_and_ends_at_one_that_repeats(older, start):
    older.cursors = {None: "", "": "order", "order": ""}
    older.overrides["server/discover"] = Response(None, 403)
    runtime = await start(older.files)
    assert {"parts_stock", "parts_blank", "parts_order"} <= runtime.definition.tools.keys()
    await runtime.__aexit__()


async def test_start_up_names_the_status_with_which_a_server_turns_the_worker_away(older, start):
    for method, status in (("tools/list", 403), ("initialize", 401)):
        older.overrides[method] = Response(None, status)
        with pytest.raises(AgentError, match=rf"parts\.py: The MCP server .*HTTP {status}"):
            await start(older.files)
