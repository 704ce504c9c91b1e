"""Wrong input gets the one error shape, with the cause."""

import asyncio
from urllib.parse import urlsplit

import pytest

from tests.conftest import until
from tests.web.conftest import ANA, BO, ask, bearer, listening, new_path, ok, refusal, token

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
async def begun(shop):
    path = new_path()
    await ask(shop.ana, path, "Hi")
    return path


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("messages", b"", "isn't JSON"),
        ("messages", b"[]", "body: Input should be an object"),
        ("messages", b'{"text": " "}', "text: is blank"),
        ("messages", b'{"text": 3}', "body.text"),
        ("messages", b'{"txet": "Hi"}', "body.txet"),
        ("messages", b'{"text": "Hi", "id": ""}', "body.id"),
        ("messages", b'{"text": "%s"}' % (b"x" * 300_000), "the limit is 262,144"),
        ("messages", b'{"attachments": [{"name": "a", "data": "!"}]}', "attachments.0.data"),
        ("messages", b'{"attachments": [{"name": "a.png", "data": "aGk="}]}', "a.png isn't a PNG"),
        ("messages?wait=perhaps", b'{"text": "Hi"}', "query.wait"),
        ("notify", b"{}", "body.name: Field required"),
        ("notify", b'{"name": "a", "data": %s}' % (b"[" * 100 + b"]" * 100), "nests more than 64"),
        ("notes", b"", "body: Field required"),
        ("end", b'{"reason": "%s"}' % (b"x" * 3000), "at most 2000"),
        ("requests/r/answer", b'{"text": ""}', "is blank"),
        (f"requests/{'r' * 300}/approve", b"", "request_id"),
        *(
            (route, body, cause)
            for route in ("messages", "notes")
            for body, cause in [
                (b'{"text": "Hi"', "isn't JSON"),
                (b'{"text": "\xff"}', "isn't JSON"),
                (b'{"text": "\\ud800"}', "isn't JSON"),
                (b"[" * 100_000, "isn't JSON"),
            ]
        ),
        ("notify", b'{"name": "a", "data": {"\\ud800": 1}}', "isn't JSON"),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_a_wrong_body_is_refused_with_its_cause(shop, begun, route, body, cause):
    assert cause in refusal(
        await shop.staff.post(f"{begun}/{route}", content=body, headers=JSON), 422, "invalid"
    )


@pytest.mark.parametrize("route", ["messages?wait=true", "notes"])
async def test_json_must_be_labelled_and_may_start_with_a_bom(shop, begun, route):
    url = f"{begun}/{route}"
    assert "Content-Type" in refusal(
        await shop.staff.post(url, data={"text": "Hi"}), 415, "unsupported_media_type"
    )
    assert (await shop.staff.post(url, content=b'\xef\xbb\xbf{"text": "Hi"}\r\n', headers=JSON)).is_success


async def test_wrong_addresses_are_refused_with_their_cause(shop, begun):
    get = shop.ana.get
    assert "query.after" in refusal(await get(f"{begun}/events?after=-1"), 422)
    assert "last-event-id" in refusal(await get(f"{begun}/events", headers={"Last-Event-ID": "x"}), 422)
    assert "query.needs" in refusal(await get("/v1/sessions?needs=tea"), 422)
    assert "blob" in refusal(await get(f"{begun}/events/999999/blobs/x"), 404)
    for id in ("%00", "%20", "x" * 256):
        assert "printable" in refusal(await get(f"/v1/sessions/{id}"), 422)
    assert "/docs" in refusal(await get("/v1/nothing"), 404, "not_found")
    assert "take GET" in refusal(await get(f"{begun}/messages"), 405, "method_not_allowed")
    form = {"Content-Type": "multipart/form-data"}
    assert "boundary" in refusal(await shop.ana.post(f"{begun}/messages", content=b"x", headers=form), 400)


async def test_the_console_names_the_cause_of_a_wrong_page_or_fork(shop, begun):
    page = await shop.ana.get("/console/nothing", headers={"Accept": "text/html"})
    assert page.status_code == 404 and "<p>The console has no such page." in page.text
    fork = f"{begun.replace('/v1', '/console')}/fork?at=1"
    for body, cause in [(b'{"model": "gpt"}', "name a provider"), (b'{"model": "\\ud800"}', "isn't JSON")]:
        assert cause in refusal(await shop.staff.post(fork, content=body, headers=JSON), 422)


async def test_a_refused_message_begins_no_session(shop, path):
    refusal(await shop.ana.post(f"{path}/messages", json={"text": ""}), 422)
    refusal(await shop.staff.get(path), 404)


async def test_a_body_over_the_limit_is_refused_whether_or_not_it_declares_its_size(shop, begun, monkeypatch):
    async def chunks():
        for _ in range(3):
            yield b" " * 2**20

    monkeypatch.setattr("freewheel.web.limits.MAX_UPLOAD_BYTES", 2_500_000)
    for route, limit in [("notes", "2,097,152"), ("messages", "2,500,000")]:
        for content in (b" " * 3 * 2**20, chunks()):
            response = await shop.staff.post(f"{begun}/{route}", content=content, headers=JSON)
            assert limit in refusal(response, 413, "too_large")


async def test_a_caller_over_the_rate_is_told_how_long_to_wait_and_others_are_served(shop):
    async with shop.replica(rate_limit=2) as ana:
        responses = [await ana.get("/v1/me") for _ in range(3)]
        assert [each.status_code for each in responses] == [200, 200, 429]
        assert "2 requests a minute" in refusal(responses[-1], 429, "rate_limited")
        assert 0 < int(responses[-1].headers["retry-after"]) <= 30
        ok(await ana.get("/v1/me", headers=bearer(BO)))
        ok(await ana.get("/healthz"))


async def test_a_client_that_hangs_up_in_mid_body_logs_no_traceback(shop, begun):
    app, outcomes = shop.app(), []

    async def watched(scope, receive, send):
        outcomes.extend(await asyncio.gather(app(scope, receive, send), return_exceptions=True))

    async with listening(watched) as url:
        _, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        head = f"Authorization: Bearer {token(ANA)}\r\nContent-Type: application/json\r\nContent-Length: 99"
        writer.write(f"POST {begun}/messages HTTP/1.1\r\nHost: shop\r\n{head}\r\n\r\n{{".encode())
        writer.close()
        assert await until(lambda: outcomes) == [None]


async def test_a_fault_in_the_authenticator_lets_nobody_in_and_shows_nothing(shop):
    async def raises(request):
        raise RuntimeError("SECRET")

    async def returns_true(request):
        return True

    for authenticate, status in [(raises, 500), (returns_true, 503)]:
        async with shop.replica(authenticate=authenticate) as ana:
            assert "SECRET" not in refusal(await ana.get("/v1/me"), status)
