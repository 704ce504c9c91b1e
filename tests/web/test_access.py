"""Who reaches which session, and what they see of it."""

import asyncio
import json
import re

import pytest

from freewheel import Caller
from tests.conftest import log_of
from tests.web.conftest import (
    ANA,
    BO,
    PNG,
    STAFF,
    ask,
    authenticate,
    http,
    id_of,
    listening,
    log,
    new_path,
    ok,
    only,
    refusal,
    stream,
)

OPEN = {"/healthz", "/readyz", "/v1/sign-in", "/v1/sign-out"}
BODIES = {
    "send_message": {"text": "Hi"},
    "answer": {"text": "Red"},
    "notify": {"name": "done"},
    "reply": {"text": "Hi"},
    "add_note": {"text": "Hi"},
    "resolve": {"output": "Done"},
    "erase": {"session": "none"},
    "set_state": {"value": []},
}


@pytest.fixture
def routes(shop):
    """From the app itself, so that a new route is covered."""
    paths = shop.app().openapi()["paths"]
    return [(method, path, route) for path, methods in paths.items() for method, route in methods.items()]


async def visit(user, route, **names):
    method, path, operation = route
    url = re.sub(r"\{(\w+)\}", lambda match: str(names.get(match[1], 1)), path)
    return await user.request(method, url, json=BODIES.get(operation["operationId"]))


async def test_every_route_wants_a_token(shop, routes):
    closed = [route for route in routes if route[1] not in OPEN]
    assert len(closed) > 20
    for route in closed:
        response = await visit(shop.nobody, route)
        refusal(response, 401, "unauthenticated")
        assert response.headers["www-authenticate"] == "Bearer"


async def test_on_every_route_a_strangers_session_looks_like_none_and_stays_untouched(shop, routes, path):
    ok(await shop.ana.post(f"{path}/messages", files={"attachments": ("a.png", PNG)}, params={"wait": True}))
    (request,) = (await ask(shop.ana, path, "order"))["requests"]
    before = await log(shop.staff, path)
    message = only(before, "message.received")[0]
    names = {
        "request_id": request["id"],
        "seq": message["seq"],
        "key": message["attachments"][0]["blob"]["key"],
    }

    for route in (route for route in routes if "{session_id}" in route[1]):
        theirs = await visit(shop.bo, route, session_id=id_of(path), **names)
        refusal(theirs, 403 if "Staff" in route[2]["tags"] else 404)
        if route[2]["operationId"] not in ("send_message", "start_session"):
            assert theirs.text == (await visit(shop.bo, route, session_id="none", **names)).text
    run = {"threadId": id_of(path), "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
    refusal(await shop.bo.post("/v1/ag-ui", json=run), 404)
    refusal(await shop.bo.post(f"{path}/messages?wait=true", json={"text": "Hi"}), 404)

    assert await log(shop.staff, path) == before


async def test_an_owner_cannot_act_as_staff(shop, routes, path):
    (request,) = (await ask(shop.ana, path, "refund"))["requests"]
    for route in (route for route in routes if "Staff" in route[2]["tags"]):
        refusal(await visit(shop.ana, route, session_id=id_of(path)), 403, "forbidden")
    refusal(await shop.ana.post("/v1/retry-failed"), 403)
    refusal(await shop.ana.put(new_path(), json={"owner": {"id": "cust_2"}}), 403)
    refusal(await shop.ana.post(f"{path}/requests/{request['id']}/approve"), 403)
    claim = {"text": "Hi", "caller": STAFF.model_dump()}
    assert "body.caller" in refusal(await shop.ana.post(f"{path}/messages", json=claim), 422)


@pytest.mark.parametrize("query", ["", "?wait=true"])
async def test_of_two_who_race_to_begin_a_session_one_wins_and_the_other_leaves_nothing(shop, query):
    async def race(path):
        users = {"cust_1": shop.ana, "cust_2": shop.bo}
        sent = [
            user.post(f"{path}/messages{query}", json={"text": id, "id": id}) for id, user in users.items()
        ]
        statuses = dict(zip(users, (each.status_code for each in await asyncio.gather(*sent)), strict=True))
        owner = ok(await shop.staff.get(path))["owner"]["id"]
        assert statuses.pop(owner) in (200, 202) and list(statuses.values()) == [404]
        await ask(users[owner], path, owner, id=owner)
        assert {event["by"]["id"] for event in await log(shop.staff, path) if event["input_id"]} == {owner}

    await asyncio.gather(*(race(new_path()) for _ in range(5)))


async def test_a_session_with_no_owner_and_a_subagents_are_for_staff(shop, path):
    await ask(shop.ana, path, "delegate")
    (delegated,) = only(await log(shop.staff, path), "call.delegated")
    unowned = shop.session()
    await unowned.start()

    for id in (delegated["child"], unowned.id):
        ok(await shop.staff.get(f"/v1/sessions/{id}"))
        refusal(await shop.ana.get(f"/v1/sessions/{id}/events"), 404)
        refusal(await shop.ana.post(f"/v1/sessions/{id}/messages", json={"text": "Hi"}), 404)


async def test_a_customer_gains_nothing_by_sharing_an_id_with_staff(shop, path):
    namesake = Caller(id=ANA.id, role="system")
    theirs = shop.client.session(id_of(new_path()), owner=namesake)
    await theirs.start()
    refusal(await shop.ana.get(f"/v1/sessions/{theirs.id}/events"), 404)

    await ask(shop.ana, path, "Hi")
    await shop.client.session(id_of(path)).end("SECRET-end", caller=namesake)
    (ended,) = only(await log(shop.ana, path), "session.ended")
    assert (ended["reason"], ended["by"]["id"]) == ("", "staff")


@pytest.mark.parametrize("ended", [False, True])
async def test_a_stranger_who_was_let_in_by_a_stale_admission_gets_no_turn_by_its_id(shop, path, ended):
    await ask(shop.ana, path, "add", id="m1")
    if ended:  # The id is then known only from an earlier run.
        ok(await shop.ana.post(f"{path}/end"), 204)
        ok(await shop.ana.post(f"{path}/reopen"), 204)
    app = shop.app()
    app.state.site.admitted[id_of(path), BO.id] = float("inf")
    async with listening(app) as url, http(url, BO) as bo:
        response = await bo.post(f"{path}/messages?wait=true", json={"text": "Hi", "id": "m1"})
    assert response.status_code in (403, 404), response.text


async def test_another_workflows_id_is_explained_only_to_staff(shop, path):
    handle = await shop.client.temporal.start_workflow("Payroll", id=id_of(path), task_queue="payroll")
    assert "Payroll" in refusal(await shop.staff.get(path), 409)
    refusal(await shop.ana.post(f"{path}/messages", json={"text": "Hi"}), 404)
    await handle.terminate()


async def test_a_customer_receives_nothing_internal_by_any_route(shop, path):
    ok(await shop.ana.put(path))
    async with stream(shop.ana, path) as live:
        seen = [await ask(shop.ana, path, text) for text in ("add", "delegate", "private")]
        seen += [ok(await shop.ana.get(path + part)) for part in ("", "/state", "/requests")]
        (request,) = seen[-1]
        shop.model.script("Refunded.")
        ok(await shop.staff.post(f"{path}/requests/{request['id']}/approve"))
        seen.append(await ask(shop.ana, path, "fail"))
        for action, body in [
            ("notes", {"text": "SECRET-note"}),
            ("notify", {"name": "SECRET-event", "wake": False}),
            ("take-over", {"reason": "SECRET-reason"}),
            ("reply", {"text": "Hello", "id": "SECRET-id"}),
            ("end", {"reason": "SECRET-end"}),
        ]:
            assert (await shop.staff.post(f"{path}/{action}", json=body)).is_success
        seen += [await live.until(), await log(shop.ana, path), ok(await shop.ana.get("/v1/me"))]
    agui = await shop.ana.post("/v1/ag-ui", json={"threadId": id_of(path), "runId": "r", "messages": []})
    seen += [agui.text, ok(await shop.ana.get("/v1/sessions"))]

    shown = json.dumps(seen)
    assert re.findall(r"SECRET-\w+|audit|refund|buyer|margin", shown) == []
    assert "Refunded." in agui.text and "bell" in agui.text
    whole = await log(shop.staff, path)
    secrets = "attribute staff prompt description slot thought input error summary refund task key note event reason"
    assert set(re.findall(r"SECRET-(\w+)", json.dumps(whole))) >= {*secrets.split(), "id", "end"}
    audit = next(event for event in only(whole, "call.finished") if event["name"] == "audit")
    blob = f"{path}/events/{audit['seq']}/blobs/{audit['output']['blob']['key']}"
    assert "SECRET-output" in ok(await shop.staff.get(blob))
    refusal(await shop.ana.get(blob), 404)


async def test_a_stream_stops_once_its_token_is_no_longer_good(shop, path, monkeypatch):
    monkeypatch.setattr("freewheel.web.access.RECHECK_SECONDS", 0)
    revoked = []

    async def revocable(request):
        return None if revoked else await authenticate(request)

    await ask(shop.ana, path, "Hi")
    async with shop.replica(authenticate=revocable) as ana, stream(ana, path) as events:
        count = len(await events.until("turn.ended"))
        revoked.append(True)
        await ask(shop.ana, path, "Afterwards")
        assert [item["error"]["code"] for item in (await events.until())[count:]] == ["unauthenticated"]


async def test_tools_see_the_caller_that_the_token_stands_for(shop, path):
    await ask(shop.ana, path, "Hi")
    await ask(shop.staff, path, "Hi")
    assert [event.by for event in await log_of(shop.client.session(id_of(path)), "turn.started")] == [
        ANA,
        STAFF,
    ]
