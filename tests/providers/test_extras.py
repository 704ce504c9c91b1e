"""What is particular to OpenAI and to Gemini."""

import subprocess
import sys

import openai
import pytest
from google import genai
from starlette.responses import JSONResponse

from freewheel.errors import AgentError
from freewheel.log.values import Prompt
from freewheel.ports import listen_locally
from freewheel.providers import Gemini, ModelError, OpenAI, provider_for
from freewheel.serving import serving
from freewheel.testing import Failure, Reply, call, thinking

from .conftest import Api, only, user
from .gemini_stand_in import signature


def test_no_sdk_is_imported_until_it_is_needed():
    sdks = {"anthropic", "openai", "google.genai"}
    code = f"import sys, freewheel.providers.schemas; print({sdks} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("name", "remedy"), [("openai", '"openai" extra'), ("anthropic", "Freewheel again")])
def test_a_missing_sdk_gets_its_remedy(monkeypatch, name, remedy):
    monkeypatch.delitem(sys.modules, f"freewheel.providers.{name}", raising=False)
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(AgentError, match=remedy):
        provider_for(f"{name}:model")


@only("openai")
async def test_a_local_server_needs_no_key_and_its_model_names_may_hold_colons(api, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    api.server.api_key = "none"
    async with provider_for("openai:llama3:8b") as provider:
        assert (await provider.generate("Hi")).model == "llama3:8b"


@only("openai")
async def test_calls_that_share_an_index_are_told_apart(api):
    reply = await api.answer([{**call("quote", service=name), "index": 0} for name in "ab"])
    assert [c.input for c in reply.calls] == [{"service": "a"}, {"service": "b"}]


@only("openai")
async def test_reasoning_is_not_shown_and_is_sent_back(api):
    reply = await api.answer([thinking("Hmm."), "Hi"])
    await api.provider.generate(reply.followed_by("More"))
    assert reply.text == "Hi"
    assert api.server.requests[1]["messages"][1]["reasoning_content"] == "Hmm."


@only("openai")
async def test_a_server_that_gives_up_has_not_ended_its_reply(api):
    assert (await api.failure(Reply("Half", stop="abort"))).fault == "transient"


@only("openai")
async def test_an_error_in_a_stream_may_have_its_status_as_its_code(api):
    fault = Failure(400, "BadRequestError", "Bad", code="400")
    assert (await api.failure(Reply("one two", fault=fault))).fault == "invalid"


@only("openai")
async def test_a_model_that_wants_the_responses_api_under_another_name_is_told_how(api):
    error = await api.failure(Failure(400, "invalid_request_error", "To use tools, use /v1/responses."))
    assert error.fault == "fatal" and "openai:responses/NAME" in str(error)


def test_a_models_name_chooses_between_openais_two_apis():
    def sent(name):
        body = OpenAI(name).body(Prompt(model=f"openai:{name}"), [user("Hi")])
        return body["model"], "responses" if "input" in body else "chat"

    for name in ("gpt-5.4-mini", "gpt-5.10", "gpt-6-luna", "gpt-6.1-sol", "gpt-5.1-codex", "o3-pro"):
        assert sent(name) == (name, "responses")
    for name in ("gpt-5", "gpt-5.2", "gpt-4o", "gpt-35-turbo", "gpt-oss:20b", "openai/gpt-6-sol", "llama3"):
        assert sent(name) == (name, "chat")
    assert sent("responses/my-deployment") == ("my-deployment", "responses")
    assert sent("chat/gpt-6-sol") == ("gpt-6-sol", "chat")


@only("responses")
async def test_reasoning_and_phases_go_back_in_order_but_not_reasoning_that_led_to_nothing(api):
    reply = await api.answer([thinking("First"), "Checking.", "Nearly.", call("quote"), thinking("Last")])
    assert reply.text == "Checking.\n\nNearly."
    await api.provider.generate(reply.followed_by(reply.calls[0].result("$55")))
    _, reasoning, one, two, made, result = api.server.requests[1]["input"]
    assert reasoning["encrypted_content"] == "sealed First"
    assert (one["phase"], two["phase"], made["call_id"]) == ("commentary", "commentary", result["call_id"])


@only("responses")
async def test_arguments_that_come_only_with_a_calls_end_are_kept(api):
    reply = await api.answer({**call("quote", service="bleed"), "at_once": True})
    assert reply.calls[0].input == {"service": "bleed"}


@only("responses")
async def test_a_response_that_fails_or_runs_out_of_time_is_classified(api):
    faults = {"server_error": "transient", "rate_limit_exceeded": "transient", "image_too_large": "invalid"}
    faults |= {"context_length_exceeded": "too_long", "reasoning_deadline_exceeded": "transient"}
    assert {stop: (await api.failure(Reply("Hm", stop=stop))).fault for stop in faults} == faults


@only("gemini")
async def test_the_days_quota_is_not_waited_for_as_the_minutes_is(api):
    for period, fault in (("Day", "fatal"), ("Minute", "transient")):
        quota = f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"
        failure = Failure(429, "RESOURCE_EXHAUSTED", "Over quota", code=quota, retry_after=9)
        assert (await api.failure(failure)).fault == fault


@only("gemini")
async def test_a_key_for_another_of_googles_services_does_not_displace_geminis(api, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "for-maps")
    assert (await api.answer("Hi")).text == "Hi"


@only("gemini")
async def test_signatures_go_back_on_the_parts_that_they_came_with(api):
    reply = await api.answer(["Checking.", call("quote"), call("quote")])
    api.server.script("Two words")
    reply = await api.provider.generate(reply.followed_by(*(c.result(c.id) for c in reversed(reply.calls))))
    await api.provider.generate(reply.followed_by("Thanks"))
    _, calls, results, words, _ = api.server.requests[2]["contents"]
    assert [part.get("thoughtSignature") for part in calls["parts"]] == [None, signature("call"), None]
    assert words["parts"] == [{"text": "Two words", "thoughtSignature": signature("text")}]
    ids = [block["id"] for block in reply.asked[1]["content"] if block["type"] == "tool_use"]
    assert [part["functionResponse"]["response"]["output"] for part in results["parts"]] == ids


@only("gemini")
async def test_a_malformed_call_is_worth_another_attempt(api):
    assert (await api.failure(Reply(stop="MALFORMED_FUNCTION_CALL"))).fault == "transient"


@only("openai")
async def test_an_openai_client_that_is_passed_in_does_not_retry(api):
    async with openai.AsyncOpenAI() as client:
        await Api(OpenAI("gpt-5", client=client), api.server).failure(Failure(500))
    assert len(api.server.requests) == 1


@only("gemini")
async def test_a_gemini_client_that_is_passed_in_does_not_retry(api):
    client = genai.Client(vertexai=False, http_options={"retry_options": {"attempts": 3}})
    await Api(Gemini("gemini-3.8-flash", client=client), api.server).failure(Failure(500))
    await client.aio.aclose()
    assert len(api.server.requests) == 1


@pytest.mark.parametrize(("finer", "seconds"), [("250", 0.25), ("soon", 1), ("-5", 1)])
async def test_a_wait_in_milliseconds_comes_before_one_in_seconds(finer, seconds):
    app = JSONResponse(
        {"error": {"message": "Slow down"}}, 429, {"retry-after": "1", "retry-after-ms": finer}
    )
    listener = listen_locally()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    async with serving(app, listener), openai.AsyncOpenAI(base_url=url, api_key="k", max_retries=0) as client:
        with pytest.raises(ModelError) as raised:
            await OpenAI("gpt-4o", client=client).generate("Hi")
    assert raised.value.retry_after == seconds
