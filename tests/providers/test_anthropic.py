import base64
import json
import struct
from zlib import crc32

import anthropic
import pydantic
import pytest

from freewheel.errors import FreewheelError
from freewheel.providers import Anthropic
from freewheel.testing import Failure, Reply, StandIn, call, redacted_thinking, thinking
from freewheel.testing.scripted import Frame

from .conftest import QUOTE, Api, assistant, text, user

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "DOT 5.1"}}
PAGE = {"type": "web_search_result", "url": "https://example.com/dot"}
CITATION = {"type": "web_search_result_location", "cited_text": "x", "url": PAGE["url"]}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [PAGE]}
CITING = {**text("It absorbs water."), "citations": [CITATION]}


@pytest.fixture
async def claude(serve):
    async with serve("anthropic") as api:
        yield api


async def test_thinking_server_tools_citations_and_unknown_blocks_come_back_unchanged(claude):
    blocks = [
        SEARCH,
        FOUND,
        CITING,
        {"type": "from_the_future", "payload": {"a": [1, None]}},
    ]
    reply = await claude.answer(
        [thinking("First."), redacted_thinking(), *blocks, thinking(""), call("quote")]
    )
    assert reply.blocks[2:6] == blocks
    await claude.provider.generate(reply.followed_by(reply.calls[0].result("ok")), tools=[QUOTE])
    assert claude.server.requests[1]["messages"][1]["content"] == reply.blocks


async def test_the_space_between_two_cited_passages_is_kept(claude):
    reply = await claude.answer([text("One."), text(" "), text("Two.")])
    assert reply.blocks == [text("One. "), text("Two.")]


async def test_a_paused_turn_is_continued_twice(claude):
    claude.server.script(
        Reply([thinking(), SEARCH], stop="pause_turn"), Reply([FOUND, thinking(), "So"], stop="pause_turn")
    )
    messages, stops = [user("Look it up")], []
    for _ in range(3):
        reply = await search(claude, messages)
        messages = [*messages, assistant(*reply.blocks)]
        stops.append(reply.stop)
    assert stops == ["pause_turn", "pause_turn", "end_turn"]
    assert claude.server.requests[-1]["messages"] == messages[:-1]


async def search(claude, messages, web=("web_search",)):
    return await claude.provider.complete(claude.prompt(tools=[QUOTE], server_tools=web), messages, print)


async def test_a_search_beside_a_call_runs_next_unless_a_message_comes_first_or_the_tool_has_gone(claude):
    claude.server.script([thinking(), SEARCH, call("quote")])
    reply = await search(claude, [user("Go")])
    before, result = [user("Go"), assistant(*reply.blocks)], reply.calls[0].result("ok")
    await search(claude, [*before, user(result)])
    await search(claude, [*before, user(result, "One more thing")])
    await search(claude, [user("Go"), assistant(*reply.blocks[1:]), user(result)], web=())
    sent = [[block["type"] for block in r["messages"][1]["content"]] for r in claude.server.requests[1:]]
    assert sent == [["thinking", "server_tool_use", "tool_use"], ["thinking", "tool_use"], ["tool_use"]]


async def test_a_result_or_a_citation_whose_search_was_summarised_away_is_left_out(claude):
    await search(claude, [user("A summary"), assistant(FOUND, CITING), user("And?")])
    await search(claude, [user("A summary"), assistant(CITING), user("And?")])
    assert [r["messages"][1] for r in claude.server.requests] == [assistant(CITING["text"])] * 2


async def test_no_call_may_run_when_schema_enforcement_failed(claude):
    reply = await claude.answer(
        Reply([call("quote", a=1), call("quote", a=2)], stop="schema_enforcement_failed")
    )
    assert [c.broken for c in reply.calls] == [True, True]


async def test_the_second_request_reads_the_first_from_the_cache(claude):
    first = await claude.provider.generate("Hello", system="Be brief. " * 100)
    second = await claude.provider.generate(first.followed_by("More"), system="Be brief. " * 100)
    assert second.usage.cache_read == first.usage.cache_write > 250


async def test_an_option_of_none_removes_a_parameter(claude):
    assert (await claude.provider.generate("Hello", cache_control=None)).usage.cache_write == 0
    assert "cache_control" not in claude.server.requests[0]


async def test_web_tools_are_the_ones_that_the_sdk_knows(claude):
    prompt = claude.prompt(tools=[QUOTE], server_tools=["web_search", "web_fetch"])
    claude.provider.check(prompt)
    await claude.provider.complete(prompt, [user("Go")], print)
    _, found, fetch = claude.server.requests[0]["tools"]
    assert pydantic.TypeAdapter(anthropic.types.WebSearchTool20260318Param).validate_python(found) == found
    assert pydantic.TypeAdapter(anthropic.types.WebFetchTool20260318Param).validate_python(fetch) == fetch


async def test_a_client_that_is_passed_in_does_not_retry_and_stays_open():
    with StandIn() as server:
        async with anthropic.AsyncAnthropic(api_key=server.api_key, base_url=server.url) as client:
            async with Anthropic(client=client) as provider:
                await Api(provider, server).failure(Failure(500))
            assert len(server.requests) == 1 and not client.is_closed()


def test_a_sync_client_is_refused():
    with pytest.raises(FreewheelError, match="async"):
        Anthropic(client=anthropic.Anthropic(api_key="dummy"))


class Cloud(StandIn):
    """Vertex and Bedrock have the model in the path, and a version in the body."""

    def accept(self, path, headers, body):
        self.path = path
        self.version = body["anthropic_version"]
        assert "model" not in body
        request = {**body, "model": "claude", "stream": True}
        del request["anthropic_version"]
        return super().accept("/v1/messages", {b"x-api-key": self.api_key.encode()}, request)


class Bedrock(Cloud):
    def render(self, conversation, reply):
        return [
            aws_event(frame.data.partition(b"data: ")[2]) for frame in super().render(conversation, reply)
        ]


def aws_event(data):
    fields = {b":message-type": b"event", b":event-type": b"chunk"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(data).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
    return Frame(message + struct.pack(">I", crc32(message)))


async def test_a_vertex_client_can_be_passed_in():
    with Cloud() as server:
        dummy = {"region": "global", "project_id": "shop", "access_token": "dummy"}
        async with anthropic.AsyncAnthropicVertex(**dummy, base_url=server.url) as client:
            reply = await Api(Anthropic("claude-sonnet-5-6", client=client), server).answer("From Vertex")
    assert reply.text == "From Vertex"
    assert server.path.endswith("/models/claude-sonnet-5-6:streamRawPredict")


async def test_a_bedrock_client_can_be_passed_in():
    with Bedrock() as server:
        dummy = {"aws_region": "us-east-1", "aws_access_key": "dummy", "aws_secret_key": "dummy"}
        async with anthropic.AsyncAnthropicBedrock(**dummy, base_url=server.url) as client:
            provider = Anthropic("us.anthropic.claude-v1:0", client=client)
            reply = await Api(provider, server).answer(["From Bedrock", call("quote", service="x")])
    assert (reply.text, reply.calls[0].input) == ("From Bedrock", {"service": "x"})
    assert provider.model == "anthropic:us.anthropic.claude-v1:0"
    assert server.path == "/model/us.anthropic.claude-v1:0/invoke-with-response-stream"
    (sent,) = server.requests
    assert "cache_control" not in sent and sent["messages"][-1]["content"][-1]["cache_control"]


async def test_a_client_for_bedrocks_messages_endpoint_can_be_passed_in():
    class Mantle(StandIn):
        def accept(self, path, headers, body):
            self.authorization = headers[b"authorization"]
            return super().accept(path, {**headers, b"x-api-key": self.api_key.encode()}, body)

    with Mantle() as server:
        dummy = {"aws_region": "us-east-1", "aws_access_key": "dummy", "aws_secret_key": "dummy"}
        async with anthropic.AsyncAnthropicBedrockMantle(**dummy, base_url=server.url) as client:
            reply = await Api(Anthropic(client=client), server).answer("From Bedrock")
    assert reply.text == "From Bedrock" and server.authorization.startswith(b"AWS4-HMAC-SHA256")
