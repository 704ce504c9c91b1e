"""What every provider does alike, through its real SDK and over HTTP."""

import asyncio
import copy
import json
from contextlib import aclosing
from itertools import permutations
from types import SimpleNamespace

import pytest

from freewheel.errors import AgentError, FreewheelError
from freewheel.log.values import Prompt, Usage
from freewheel.providers import ModelError, provider_for
from freewheel.testing import Failure, Reply, call, redacted_thinking, thinking

from .conftest import APIS, PDF, PNG, QUOTE, assistant, only, text, user


def ignore(*delta):
    pass


async def hung_up(server):
    async with asyncio.timeout(10):
        while not server.abandoned:
            await asyncio.sleep(0.01)


async def test_generate_returns_text_usage_and_a_finish_reason(api):
    api.server.respond = lambda conversation: f"{conversation.system} / {conversation.user_text}"
    reply = await api.provider.generate("Grüß dich 🚲", system="Be brief.")
    assert (reply.text, reply.stop, reply.calls) == ("Be brief. / Grüß dich 🚲", "end_turn", [])
    assert reply.usage.output > 0 and reply.usage.total > reply.usage.output
    assert reply.model == api.provider.model.rpartition(":")[2]


@only("openai", "responses", "gemini")
async def test_cached_tokens_are_not_counted_twice(api):
    assert (await api.answer("Hi")).usage == Usage(input=40, cache_read=60, output=7)


async def test_a_conversation_goes_on_after_parallel_calls(api):
    seen = []
    api.server.script([thinking(), "Checking.", call("quote", service="bleed"), call("quote")])
    api.server.respond = lambda conversation: seen.append(conversation) or "Done."
    tools = [SimpleNamespace(spec=QUOTE)]
    reply = await api.provider.generate([{"role": "user", "content": "How much?"}], tools=tools)
    assert (reply.text, reply.stop) == ("Checking.", "tool_use")
    first, second = reply.calls
    messages = reply.followed_by(first.result({"cents": 5500}), second.result("No service", is_error=True))
    assert (await api.provider.generate(messages, tools=tools)).text == "Done."
    assert (seen[0].tools, seen[0].user_text) == (["quote"], "How much?")
    assert [(r.name, r.input, r.content, r.is_error) for r in seen[0].results] == [
        ("quote", {"service": "bleed"}, '{"cents":5500}', False),
        ("quote", {}, "No service", True),
    ]


async def test_stream_yields_chunks_and_then_the_completion(api):
    api.server.script(["One two three", call("quote", service="flat fix")])
    *chunks, reply = [item async for item in api.provider.stream("Go", tools=[QUOTE])]
    assert [chunk.text for chunk in chunks if chunk.kind == "text"] == ["One", " two", " three"]
    arguments = [chunk for chunk in chunks if chunk.kind == "tool_input"]
    assert json.loads("".join(chunk.text for chunk in arguments)) == {"service": "flat fix"}
    assert {(chunk.tool, reply.blocks[chunk.index]["id"]) for chunk in arguments} == {
        ("quote", reply.calls[0].id)
    }


async def test_body_is_exactly_what_is_sent_and_messages_are_untouched(api):
    messages = [user("Look", PNG, PDF), assistant("A tyre."), user("And?")]
    before = copy.deepcopy(messages)
    prompt = api.prompt(system="Be brief.", tools=[QUOTE])
    api.server.respond = lambda c: " ".join(block["type"] for block in c.messages[0]["content"])
    assert (await api.provider.complete(prompt, messages, ignore)).text == "text image document"
    assert api.server.requests == [api.provider.body(prompt, messages)]
    assert messages == before


async def test_options_go_to_the_api(api):
    options = {
        "anthropic": {"service_tier": "auto"},
        "openai": {"temperature": 0},
        "gemini": {"generationConfig": {"maxOutputTokens": 50, "temperature": 0}},
    }[api.provider.name]
    await api.provider.generate("Hi", **options)
    assert api.server.requests[0].items() >= options.items()


@pytest.mark.parametrize(("maker", "taker"), list(permutations(APIS, 2)))
async def test_each_provider_takes_a_transcript_made_by_another(serve, maker, taker):
    async with serve(maker) as first:
        search = {
            "type": "server_tool_use",
            "id": "srvtoolu_1",
            "name": "web_search",
            "input": {"query": "q"},
        }
        long_id = {**call("quote", service="bleed"), "id": "x" * 60}
        reply = await first.answer([thinking(), redacted_thinking(), search, "Checking.", long_id])
    async with serve(taker) as second:
        second.server.respond = lambda c: f"{c.results[0].input['service']}: {c.results[0].content}"
        answer = await second.provider.generate(
            reply.followed_by(reply.calls[0].result("$55")), tools=[QUOTE]
        )
    assert answer.text == "bleed: $55"


@only("openai", "responses", "gemini")
async def test_a_turn_that_claude_paused_can_go_on_elsewhere(api):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    reply = await api.provider.generate([user("Find it"), assistant("Searching.", search), assistant(search)])
    assert reply.text == "Continue."


@only("openai", "responses", "gemini")
async def test_a_block_that_cannot_be_translated_is_refused_and_not_dropped(api):
    with pytest.raises(ModelError, match="image block"):
        await api.provider.generate([user({"type": "image", "source": {"type": "file", "file_id": "f"}})])


@pytest.mark.parametrize("reply", [Reply(), "", " \n"])
async def test_an_empty_reply_has_no_blank_block_and_the_conversation_goes_on(api, reply):
    empty = await api.answer(reply)
    assert [block for block in empty.blocks if block["type"] == "text"] == []
    assert (await api.provider.generate(empty.followed_by("Still there?"))).text == "Still there?"


async def test_a_refusal_is_a_stop_reason(api):
    assert (await api.answer(Reply("No", stop="refusal"))).stop == "refusal"


@pytest.mark.parametrize("last", [call("quote", service="a long name"), call("quote")])
async def test_a_call_cut_by_max_tokens_is_broken_even_if_it_parses(api, last):
    reply = await api.answer(Reply([call("quote", service="a"), last], stop="max_tokens"))
    assert [(c.input, c.broken) for c in reply.calls] == [({"service": "a"}, False), ({}, True)]
    assert (reply.stop, reply.broken) == ("max_tokens", [reply.calls[1].id])


@only("anthropic", "openai", "responses")
async def test_arguments_that_cannot_be_logged_make_a_broken_call(api):
    deep = ['{"a":' + "[" * depth + "]" * depth + "}" for depth in (70, 5000)]
    bad = ['{"a": ', "[1]", "null", '{"a": NaN}', '{"a": 1e999}', '{"a": ' + "9" * 5000 + "}", *deep]
    reply = await api.answer([{**call("quote"), "input": arguments} for arguments in bad])
    assert [(c.input, c.broken) for c in reply.calls] == [({}, True)] * len(bad)


async def test_lone_surrogates_are_replaced(api):
    api.server.script(["bad \ud83d half", call("quote", service="\udc00")])
    *chunks, reply = [item async for item in api.provider.stream("Go")]
    assert (reply.text, reply.calls[0].input) == ("bad \ufffd half", {"service": "\ufffd"})
    assert "".join(chunk.text for chunk in chunks).encode().startswith("bad \ufffd half".encode())


async def test_call_ids_are_legal_and_unique_in_the_whole_transcript(api):
    calls = [{**call("no such.tool"), "id": given} for given in ("call_0", "call_0", "a:b", "")]
    api.server.script(calls, calls)
    first = await api.provider.generate("Go")
    second = await api.provider.generate(first.followed_by(*(c.result("ok") for c in first.calls)))
    await api.provider.generate(second.followed_by(*(c.result("ok") for c in second.calls)))
    assert len({c.id for c in first.calls + second.calls}) == 8
    assert first.calls[0].id == "call_0"


async def test_http_errors_are_classified_and_never_retried(api):
    faults = {500: "transient", 529: "transient", 408: "transient", 400: "invalid", 413: "too_long"}
    faults |= {402: "fatal", 403: "fatal", 404: "fatal"}
    assert {status: (await api.failure(Failure(status))).fault for status in faults} == faults
    assert len(api.server.requests) == len(faults)


async def test_a_rate_limit_says_how_long_to_wait(api):
    error = await api.failure(Failure(429, "rate_limit_error", "Slow down", retry_after=7))
    assert (error.fault, error.retry_after) == ("transient", 7)
    assert "Slow down" in str(error)


async def test_spent_credit_is_fatal_whatever_its_status(api):
    for failure in (
        Failure(429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
        Failure(429, "RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap."),
        Failure(400, "invalid_request_error", "Your credit balance is too low"),
    ):
        error = await api.failure(failure)
        assert error.fault == "fatal" and "Add credit" in str(error)


@only("anthropic", "openai")
async def test_a_code_that_no_wait_and_no_other_request_mends_is_fatal(api):
    codes = ["enforced_spend_limit_reached", "project_spend_limit_exceeded", "credit_balance_exhausted"]
    for failure in (
        *(Failure(429, "rate_limit_error", "Limit", code=code) for code in codes),
        Failure(429, "insufficient_quota", "Quota"),
        Failure(400, "invalid_request_error", "No", code="organization_on_hold"),
    ):
        assert (await api.failure(failure)).fault == "fatal"


async def test_a_wrong_key_is_fatal_and_names_the_variable(api):
    api.server.api_key = "another"
    error = await api.failure()
    assert error.fault == "fatal" and f"{api.provider.name.upper()}_API_KEY" in str(error)


async def test_a_full_context_is_too_long(api):
    api.server.context_window = 5
    assert (await api.failure()).fault == "too_long"


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Too much media: 0 document pages + 107 images > 100"),
        (400, "A maximum of 100 PDF pages may be provided."),
        (400, "Request payload size exceeds the limit: 20971520 bytes."),
        (413, "Request exceeds the maximum size"),
    ],
)
async def test_files_that_pile_up_are_too_long_and_new_ones_that_cannot_fit_are_invalid(api, status, message):
    api.server.respond = lambda _: Failure(status, "invalid_request_error", message)
    for first, fault in ((PDF, "too_long"), ("Hello", "invalid")):
        with pytest.raises(ModelError) as raised:
            await api.provider.generate([user(first), assistant("Yes?"), user(PDF)])
        assert raised.value.fault == fault


@only("openai")
async def test_a_request_over_a_whole_minutes_tokens_is_too_long(api):
    message = "Request too large for gpt-5 in organization o on tokens per min (TPM): Limit 30000"
    assert (await api.failure(Failure(429, "tokens", message))).fault == "too_long"


@only("gemini")
async def test_a_finish_reason_that_is_a_failure_is_not_taken_for_a_refusal(api):
    faults = {"MISSING_THOUGHT_SIGNATURE": "invalid", "PUP_LIMITED_DISABLED": "fatal"}
    faults |= {"TOO_MANY_TOOL_CALLS": "transient", "FINISH_REASON_UNSPECIFIED": "transient"}
    assert {stop: (await api.failure(Reply("Hm", stop=stop))).fault for stop in faults} == faults


@only("anthropic")
async def test_bedrocks_refusal_in_a_stream_is_not_retried(api):
    assert (await api.failure(Reply("a b", fault=Failure(400, "validationException")))).fault == "invalid"


@pytest.mark.parametrize(("fault", "cause"), [("overloaded", "Overloaded"), ("cut", "broke off")])
async def test_a_stream_that_fails_half_way_is_transient(api, fault, cause):
    error = await api.failure(Reply("one two three four", fault=fault))
    assert error.fault == "transient" and cause in str(error)
    assert len(api.server.requests) == 1


async def test_an_error_in_a_stream_is_classified_by_its_type(api):
    fault = Failure(400, "invalid_request_error", "Bad")
    assert (await api.failure(Reply("one two", fault=fault))).fault == "invalid"


async def test_a_silent_stream_is_given_up_and_closed(api):
    await api.answer("Warm")
    api.provider.silence = 0.4
    error = await api.failure(Reply("one two", fault="silent"))
    assert error.fault == "transient" and "silent" in str(error)
    await hung_up(api.server)


@only("anthropic")
async def test_a_stream_that_keeps_talking_outlasts_the_silence_time_out(api):
    api.provider.silence = 1.5
    assert (await api.answer(Reply("word " * 20, tokens_per_second=10))).text == "word " * 20


async def test_cancelling_closes_the_stream(api):
    api.server.script(Reply("one two", fault="silent"))
    began = asyncio.Event()
    task = asyncio.create_task(api.provider.complete(api.prompt(), [user("Go")], lambda *_: began.set()))
    await asyncio.wait_for(began.wait(), 10)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await hung_up(api.server)


async def test_leaving_a_stream_early_closes_it(api):
    api.server.script(Reply("one two", fault="silent"))
    async with aclosing(api.provider.stream("Go")) as chunks:
        assert (await anext(chunks)).text == "one"
    await hung_up(api.server)


async def test_a_server_that_has_gone_is_transient_and_names_the_setting(serve, api):
    async with serve(api.provider.name):
        pass
    error = await api.failure()
    assert error.fault == "transient" and "BASE_URL" in str(error)


async def test_a_key_saved_with_a_line_ending_works(api, monkeypatch):
    monkeypatch.setenv(f"{api.provider.name.upper()}_API_KEY", f"{api.server.api_key}\r\n")
    assert (await api.answer("Hi")).text == "Hi"


@pytest.mark.parametrize("key", ["secret\nkey", "secret\u200bkey"])
async def test_a_key_with_a_stray_character_is_fatal_and_is_not_shown(api, monkeypatch, key):
    variable = f"{api.provider.name.upper()}_API_KEY"
    monkeypatch.setenv(variable, key)
    error = await api.failure()
    assert error.fault == "fatal" and variable in str(error) and "secret" not in str(error)


async def test_a_base_url_with_no_scheme_is_fatal(api, monkeypatch):
    variable = next(name for name in api.server.env if name.endswith("URL"))
    monkeypatch.setenv(variable, api.server.env[variable].removeprefix("http://"))
    error = await api.failure()
    assert error.fault == "fatal" and variable in str(error)


@pytest.mark.parametrize("name", APIS)
async def test_only_a_request_needs_a_key(no_keys, name):
    provider = provider_for(APIS[name][0])
    prompt = Prompt(model=provider.model, tools=[QUOTE])
    provider.check(prompt)
    assert "Hello" in json.dumps(provider.body(prompt, [user("Hello")]))
    with pytest.raises(FreewheelError, match=f"{provider.name.upper()}_API_KEY"):
        provider.require_credentials()
    with pytest.raises(ModelError) as raised:
        await provider.generate("Hello")
    assert raised.value.fault == "fatal"


@pytest.mark.parametrize(
    ("messages", "cause"),
    [(" ", "blank"), ([], "no messages"), ([{"role": "system", "content": [text("x")]}], "system=")],
)
async def test_bad_messages_are_refused_before_any_request(messages, cause):
    with pytest.raises(FreewheelError, match=cause):
        await provider_for("claude-sonnet-5-6").generate(messages)


@pytest.mark.parametrize("model", ["gpt-5", "openai:", "opnai:gpt-5", ""])
def test_an_unknown_provider_is_refused_with_the_choices(model):
    with pytest.raises(AgentError, match="openai:NAME"):
        provider_for(model)
