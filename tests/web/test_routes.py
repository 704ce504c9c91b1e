"""What each route does for somebody who may use it."""

import base64

from freewheel.testing import Failure
from tests.conftest import until
from tests.web.conftest import ANA, PNG, ask, id_of, log, new_path, ok, only, opened_shop, refusal, stream


async def test_a_message_sent_again_counts_once_and_gives_the_same_answer(shop, path):
    for _ in range(2):
        assert ok(await shop.ana.post(f"{path}/messages", json={"text": "add", "id": "m1"}), 202) == {
            "id": "m1"
        }
    turn = await ask(shop.ana, path, "add", id="m1")

    assert (turn["status"], turn["text"], turn["calls"][0]["output"]) == ("completed", "Done.", "bell")
    assert len(only(await log(shop.ana, path), "message.received")) == 1
    assert ok(await shop.ana.get(f"{path}/state")) == {"basket": ["bell"]}


async def test_attachments_go_as_base64_or_as_a_form_and_come_back_inert(shop, path):
    await ask(shop.ana, path, "", attachments=[{"name": "a.png", "data": base64.b64encode(PNG).decode()}])
    files = [("attachments", ("b.pdf", b"%PDF-1.7", "text/html"))]
    ok(await shop.ana.post(f"{path}/messages?wait=true", data={"text": "And this"}, files=files))

    found = []
    for message in only(await log(shop.ana, path), "message.received"):
        (file,) = message["attachments"]
        response = await shop.ana.get(f"{path}/events/{message['seq']}/blobs/{file['blob']['key']}")
        assert "sandbox" in response.headers["content-security-policy"]
        found.append((file["name"], response.headers["content-type"], response.content))
    assert found == [("a.png", "image/png", PNG), ("b.pdf", "application/pdf", b"%PDF-1.7")]


async def test_a_large_result_is_whole_in_the_turn_and_a_link_in_the_log(shop, path):
    assert (await ask(shop.ana, path, "add much"))["calls"][0]["output"] == "bell" * 10_000
    (event,) = only(await log(shop.ana, path), "call.finished")
    url = f"{path}/events/{event['seq']}/blobs/{event['output']['blob']['key']}"
    assert ok(await shop.ana.get(url)) == "bell" * 10_000


async def test_requests_are_approved_denied_and_answered(shop, path):
    async def opened(text):
        (request,) = (await ask(shop.ana, path, text))["requests"]
        assert ok(await shop.ana.get(f"{path}/requests")) == [request]
        shop.model.script("So be it.")
        return f"{path}/requests/{request['id']}"

    url = await opened("order")
    assert ok(await shop.ana.post(f"{url}/approve"))["calls"][0]["output"] == "ordered pump"
    assert "was answered" in refusal(await shop.ana.post(f"{url}/approve"), 404, "not_found")

    url = await opened("order")
    assert (
        ok(await shop.ana.post(f"{url}/deny", json={"note": "No"}))["calls"][0]["status"] == "output-denied"
    )

    url = await opened("question")
    assert "Red, Blue" in refusal(await shop.ana.post(f"{url}/answer", json={"text": "Green"}), 422)
    assert "answer it" in refusal(await shop.ana.post(f"{url}/approve"), 422)
    assert ok(await shop.ana.post(f"{url}/answer", json={"text": "Red"}))["text"] == "So be it."


async def test_a_turn_is_cancelled_and_retried(shop, path):
    ok(await shop.ana.put(path))
    async with stream(shop.ana, path) as events:
        ok(await shop.ana.post(f"{path}/messages", json={"text": "for ever"}), 202)
        await events.until("delta")
        assert ok(await shop.ana.post(f"{path}/cancel")) == {"cancelled": True}
        assert (await events.until("turn.ended"))[-1]["status"] == "cancelled"
    assert ok(await shop.ana.post(f"{path}/cancel")) == {"cancelled": False}
    shop.model.script("In short, yes.")
    assert ok(await shop.ana.post(f"{path}/retry"))["text"] == "In short, yes."
    assert "didn't fail" in refusal(await shop.ana.post(f"{path}/retry"), 409, "conflict")


async def test_staff_take_over_write_and_hand_back(shop, path):
    owner = ANA.model_dump()
    assert ok(await shop.staff.put(path, json={"owner": owner}))["owner"] == owner
    assert "another owner" in refusal(await shop.staff.put(path, json={"owner": {"id": "other"}}), 409)
    assert "Take the session over" in refusal(
        await shop.staff.post(f"{path}/reply", json={"text": "Hi"}), 409
    )

    ok(await shop.staff.post(f"{path}/take-over"), 204)
    assert (await ask(shop.ana, path, "Anyone?"))["status"] == "waiting"
    ok(await shop.staff.post(f"{path}/reply", json={"text": "Yes, me."}), 204)
    ok(await shop.staff.put(f"{path}/state/basket", json={"value": ["lock"]}), 204)
    ok(await shop.staff.post(f"{path}/hand-back"), 204)

    assert only(await log(shop.ana, path), "staff.replied")[0]["text"] == "Yes, me."
    assert ok(await shop.ana.get(f"{path}/state")) == {"basket": ["lock"]}
    assert "basket" in refusal(await shop.staff.put(f"{path}/state/basket", json={"value": 3}), 422)


async def test_resolving_a_call_must_say_whether_it_took_effect(shop, path):
    ok(await shop.ana.put(path))
    url = f"{path}/calls/c1/resolve"
    for body in ({}, {"error": None}, {"output": 7, "error": "No"}):
        assert "either output" in refusal(await shop.staff.post(url, json=body), 422)
    for body in ({"output": None}, {"error": "No"}):
        assert "unknown" in refusal(await shop.staff.post(url, json=body), 404)


async def test_an_outside_event_wakes_the_model(shop, path):
    ok(await shop.ana.put(path))
    async with stream(shop.staff, path) as events:
        ok(await shop.staff.post(f"{path}/notify", json={"name": "repaired", "data": {"job": 7}}), 202)
        assert only(await events.until("turn.ended"), "event.received")[0]["data"] == {"job": 7}


async def test_an_ended_session_is_readable_and_takes_messages_once_reopened(shop, path):
    await ask(shop.ana, path, "add")
    ok(await shop.ana.post(f"{path}/end", json={"reason": "Thanks"}), 204)

    assert ok(await shop.ana.get(path))["ended"]
    assert ok(await shop.ana.get(f"{path}/state")) == {"basket": ["bell"]}
    assert "Reopen" in refusal(await shop.ana.post(f"{path}/messages", json={"text": "Hi"}), 409, "ended")
    ok(await shop.ana.post(f"{path}/reopen"), 204)
    assert (await ask(shop.ana, path, "Hi"))["text"] == "Noted."


async def test_sessions_are_listed_filtered_and_retried_together(server, tmp_path):
    async def listed(user, **params):
        return {each["id"] for each in ok(await user.get("/v1/sessions", params=params))["sessions"]}

    async with opened_shop(server, tmp_path) as shop:
        waiting, failed, bos = paths = [new_path() for _ in range(3)]
        await ask(shop.ana, waiting, "order")
        shop.model.script(Failure(401, "authentication_error", "No"))
        await ask(shop.ana, failed, "Hi")
        await ask(shop.bo, bos, "delegate")

        async def indexed():
            needy = await listed(shop.staff, needs=["request", "failed"])
            return needy == {id_of(waiting), id_of(failed)} and await listed(shop.staff) == set(
                map(id_of, paths)
            )

        await until(indexed)
        assert await listed(shop.ana) == {id_of(waiting), id_of(failed)}
        assert await listed(shop.bo) == await listed(shop.staff, owner="cust_2") == {id_of(bos)}
        refusal(await shop.bo.get("/v1/sessions?owner=cust_1"), 403, "forbidden")
        pages = [ok(await shop.staff.get(f"/v1/sessions?limit=2&offset={offset}")) for offset in (0, 2)]
        assert [(len(page["sessions"]), page["more"]) for page in pages] == [(2, True), (1, False)]
        assert ok(await shop.staff.post("/v1/retry-failed")) == {"sessions": [id_of(failed)]}


async def test_with_no_worker_a_message_is_kept_and_only_staff_learn_why_reads_fail(
    server, tmp_path, path, monkeypatch
):
    async with opened_shop(server, tmp_path) as shop:
        await shop.stop()
        ok(await shop.ana.post(f"{path}/messages", json={"text": "add", "id": "m1"}), 202)
        refusal(await shop.bo.post(f"{path}/messages", json={"text": "Mine now"}), 404)
        with monkeypatch.context() as patch:
            patch.setattr("freewheel.client.link.WORKER_PATIENCE", 0)
            patch.setattr("freewheel.client.link.QUERY_SECONDS", 0.2)
            response = await shop.ana.get(f"{path}/events?follow=false")
            assert "queue" not in refusal(response, 503, "unavailable") and response.headers["retry-after"]
            assert "freewheel worker" in refusal(await shop.staff.get(f"{path}/state"), 503)

        await shop.start(agent=shop.definition)
        assert (await ask(shop.ana, path, "add", id="m1"))["text"] == "Done."
