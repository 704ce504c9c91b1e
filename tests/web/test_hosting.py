"""Where the app runs: as `freewheel serve`, inside somebody's own app, and behind the Temporal UI."""

import asyncio
import base64
import json
import os
import signal
import socket
import sys
import time
from asyncio.subprocess import PIPE, STDOUT

import jwt
import pytest
from fastapi import FastAPI
from google.protobuf.json_format import MessageToDict
from temporalio.service import RPCError, RPCStatusCode

from freewheel import Client
from freewheel.cli.serve import serve
from freewheel.errors import FreewheelError
from freewheel.web.app import create_app
from tests.conftest import ROOT
from tests.web.conftest import (
    ANA,
    STAFF,
    ask,
    authenticate,
    bearer,
    http,
    listening,
    ok,
    refusal,
    stream,
    token,
)

UI = "http://127.0.0.1:8233"


async def test_serve_answers_by_the_shops_jwt_and_stops_with_a_stream_open(shop, path, tmp_path):
    secret = "s" * 32
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "freewheel", "serve", "--port", "0", "--agent", ROOT / "agent"),
        env={**os.environ, **shop.env, "BIKESHOP_JWT_SECRET": secret, "FREEWHEEL_LOG_FORMAT": "json"},
        cwd=tmp_path,
        stdout=PIPE,
        stderr=STDOUT,
    )
    try:
        async with asyncio.timeout(90):
            port = json.loads(await process.stdout.readline())["port"]
            async with http(f"http://127.0.0.1:{port}") as user:
                assert ok(await user.get("/healthz")) == ok(await user.get("/readyz")) == {"status": "ok"}
                refusal(await user.put(path), 401)
                claims = {"sub": "cust_9", "exp": time.time() + 600}
                user.headers["Authorization"] = f"Bearer {jwt.encode(claims, jwt.Key.from_secret(secret))}"
                assert (await ask(user, path, "Hi"))["text"] == "Noted."
                async with stream(user, path) as events:
                    await events.until("turn.ended")
                    process.send_signal(signal.SIGTERM)
                    await events.until()
            output, _ = await process.communicate()
        assert b'"error"' not in output, output
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.fixture
def environment(shop, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("freewheel.logs.configure", lambda *_: None)
    for name, value in shop.env.items():
        monkeypatch.setenv(name, value)


async def test_serve_does_not_start_open_or_on_a_taken_port(shop, environment, monkeypatch):
    with pytest.raises(FreewheelError, match=r"auth\.py is missing"):
        await serve(agent=shop.agent)
    monkeypatch.delenv("BIKESHOP_JWT_SECRET", raising=False)
    with pytest.raises(FreewheelError, match="BIKESHOP_JWT_SECRET isn't set"):
        await serve(agent=ROOT / "agent")
    monkeypatch.setenv("BIKESHOP_JWT_SECRET", "s" * 32)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(FreewheelError, match="--port"):
        await serve(agent=ROOT / "agent", port=taken.getsockname()[1])


async def test_mounted_in_another_app_it_connects_by_itself_and_keeps_to_its_prefix(shop, environment, path):
    host, app = FastAPI(), create_app(shop.agent, authenticate=authenticate)
    host.add_api_route("/prices", lambda: ["theirs"])
    host.mount("/help", app)
    async with app.router.lifespan_context(app), listening(host) as url, http(url) as browser:
        response = await browser.post("/help/v1/sign-in", json={"token": token(ANA)})
        assert "Path=/help" in response.headers["set-cookie"]
        assert (await ask(browser, f"/help{path}", "add"))["text"] == "Done."
        async with stream(browser, f"/help{path}") as events:
            await events.until("turn.ended")
        refusal(await browser.get("/help/v1/sessions/none"), 404)
        assert (await browser.get("/help/")).headers["location"] == "/help/console/"
        assert ok(await browser.get("/help/openapi.json"))["servers"] == [{"url": "/help"}]
        theirs = await browser.get("/prices")
        assert ok(theirs) == ["theirs"] and "x-frame-options" not in theirs.headers


async def test_it_is_ready_only_while_temporal_answers(shop, monkeypatch):
    async def refuse(*_):
        raise RPCError("Connection refused", RPCStatusCode.UNAVAILABLE, b"")

    ok(await shop.nobody.get("/readyz"))
    monkeypatch.setattr(shop.client.temporal.workflow_service, "get_system_info", refuse)
    refusal(await shop.nobody.get("/readyz"), 503, "unavailable")


async def test_the_codec_route_opens_payloads_for_staff_and_the_temporal_ui_alone(shop):
    def keyed(fill):
        keys = [base64.b64encode(fill * 32).decode()]
        return Client(shop.client.temporal, shop.settings.model_copy(update={"encryption_keys": keys}))

    async def sealed_by(client):
        return {"payloads": list(map(MessageToDict, await client.temporal.data_converter.encode(["canary"])))}

    client = keyed(b"a")
    sealed = await sealed_by(client)
    async with shop.replica(None, client, temporal_ui_url=f"{UI}/namespaces/default") as browser:

        async def decode(headers, body=sealed):
            return await browser.post("/codec/decode", json=body, headers=headers)

        refusal(await decode({"Origin": UI}), 401)
        refusal(await decode({"Origin": UI, **bearer(ANA)}), 403)
        plain = ok(await decode(bearer(STAFF)))
        assert base64.b64decode(plain["payloads"][0]["data"]) == b'"canary"'
        again = ok(await browser.post("/codec/encode", json=plain, headers=bearer(STAFF)))
        assert again != plain == ok(await decode(bearer(STAFF), again))
        assert "key" in refusal(await decode(bearer(STAFF), await sealed_by(keyed(b"b"))), 422)
        for wrong in ([1], {"payloads": 3}, "text"):
            assert "payloads" in refusal(await decode(bearer(STAFF), wrong), 422)

        ok(await browser.post("/v1/sign-in", json={"token": token(STAFF)}))
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-namespace"}
        assert (await browser.options("/codec/decode", headers={"Origin": UI, **asking})).is_success
        response = await decode({"Origin": UI, "Sec-Fetch-Site": "same-site"})
        assert ok(response) == plain and response.headers["access-control-allow-credentials"] == "true"
        refusal(await decode({"Origin": "http://127.0.0.1:1"}), 403)
        refusal(await browser.get("/v1/sessions", headers={"Origin": UI}), 403)
