import asyncio
import json
import zlib
from contextlib import asynccontextmanager, suppress

import httpx2
import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from redis.asyncio import Redis
from temporalio.api.common.v1 import Payloads

from freewheel import Caller
from freewheel.debugger import fork, read_session, replay
from freewheel.embedded.record import DATABASE
from freewheel.errors import FreewheelError, StoreError
from freewheel.worker import FreewheelPlugin, run_worker
from tests import services
from tests.conftest import log_of, next_event, until
from tests.production.conftest import (
    STAFF_TOKEN,
    TOKEN,
    client_with,
    deploy,
    files_of,
    new_key,
    runs_of,
    say_everywhere,
    use,
    with_keys,
)


@asynccontextmanager
async def overhearing(url):
    heard = []
    async with Redis.from_url(url) as redis, redis.pubsub() as pubsub:
        await pubsub.psubscribe("*")

        async def listen():
            async for message in pubsub.listen():
                if message["type"] == "pmessage":
                    heard.append(message["channel"] + message["data"])

        listening = asyncio.create_task(listen())
        yield heard
        listening.cancel()


async def temporal_cli(world, session, *arguments):
    command = await asyncio.create_subprocess_exec(
        *[services.require("temporal"), "workflow", *arguments, "--address", world.server.address],
        *["--disable-config-env", "--disable-config-file", "--workflow-id", session.id],
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await command.communicate()
    assert command.returncode == 0
    return output.decode()


def inflated(data):
    with suppress(zlib.error):
        return zlib.decompress(data[1:])
    return data


@pytest.mark.parametrize("keys", [[new_key()], []], ids=["with a key", "and is found without one"])
async def test_the_canary_is_readable_nowhere(site, canary, keys, tmp_path_factory):
    with services.valkey() as valkey:
        site.settings = site.settings.model_copy(update={"redis_url": valkey.url})
        async with overhearing(valkey.url) as heard:
            await deploy(site, *keys, roll_at=60)
            session = site.session(Caller(id=canary, attributes={"name": canary}))
            await say_everywhere(session, canary)
            await session.end(canary)
            await until(lambda: heard)
        await site.stop()

    runs = await runs_of(site, session.id)
    assert len({run.id for run in runs}) == 3 and sum(run.id == session.id for run in runs) > 1
    handles = [site.client.temporal.get_workflow_handle(run.id, run_id=run.run_id) for run in runs]
    places = {
        "list": [run.raw_info.SerializeToString() for run in runs],
        "describe": [(await each.describe()).raw_description.SerializeToString() for each in handles],
        "histories": [
            event.SerializeToString() for each in handles for event in (await each.fetch_history()).events
        ],
        "database": [
            file.read_bytes() for file in tmp_path_factory.getbasetemp().glob(f"temporal*/{DATABASE}*")
        ],
        "store": [
            path.encode() + inflated(data) for path, data in files_of(site.directory / "store").items()
        ],
        "valkey": heard,
    }
    found = {place for place, contents in places.items() if any(canary.encode() in each for each in contents)}
    assert found == (set() if keys else set(places))


async def test_an_activitys_failure_is_sealed(site, canary, monkeypatch):
    async def broken(*_):
        raise RuntimeError(canary)

    monkeypatch.setattr("freewheel.activities.tools.Tools._invocation", broken)
    await deploy(site, new_key())
    session = site.session()
    await session.send(use("keep", text="x"))
    await next_event(session, "call.retrying")

    history = await site.client.temporal.get_workflow_handle(session.id).fetch_history()
    failures = [event.activity_task_failed_event_attributes.failure for event in history.events]
    failure = next(each for each in failures if each.message)
    assert canary.encode() not in b"".join(event.SerializeToString() for event in history.events)
    assert canary in str(await site.client.temporal.data_converter.decode_failure(failure))


async def test_keys_rotate_under_a_live_session_and_the_debugger_still_works(site):
    old, new = new_key(), new_key()
    await deploy(site, old, roll_at=40)
    owner = Caller(id="ann")
    id = site.session().id
    await site.client.session(id, owner=owner).ask(use("keep", text="a", times=20_000))
    waiting = await site.client.session(id).ask(use("order", text="a bell"))

    await deploy(site, old, new, roll_at=40)
    async with await client_with(site, with_keys(site, new, old)) as promoted_early:
        await promoted_early.session(id).ask(use("keep", text="b"))
    await deploy(site, new, old, roll_at=40)

    session = site.client.session(id)
    assert (await session.approve(waiting.requests[0].id)).calls[0].output == "a bell"
    assert await session.state() == {"memory": ["a" * 20_000, "b"]}
    assert [info.id async for info in site.client.sessions(owner="ann")] == [id]
    assert await replay(await read_session(site.client, id, runs=True)) == []
    forked = await fork(site.client, id, (await session.standing()).seq)
    assert await forked.state() == await session.state()
    with pytest.raises(StoreError, match="every key that has ever come first"):
        await deploy(site, new)


async def test_keys_can_be_turned_on_under_a_live_session(site):
    await deploy(site)
    id = site.session().id
    await site.client.session(id).ask(use("keep", text="a", times=20_000))
    await deploy(site, new_key())

    await site.client.session(id).ask(use("keep", text="b"))

    assert await site.client.session(id).state() == {"memory": ["a" * 20_000, "b"]}


async def test_a_plain_signal_from_the_temporal_cli_is_accepted(site):
    await deploy(site, new_key())
    session = site.session()
    seq = (await session.ask("hello")) and (await session.standing()).seq

    await temporal_cli(site, session, "signal", "--name", "message", "--input", json.dumps({"text": "plain"}))

    assert (await next_event(session, "turn.ended", seq)).text == "Heard plain"


async def test_staff_and_their_temporal_ui_decode_through_the_web_app(site, run, canary):
    await deploy(site, new_key())
    session, ui = site.session(Caller(id="cust_1")), "http://127.0.0.1:8233"
    await session.ask(canary)
    (site.directory / ".env").write_text(f"FREEWHEEL_TEMPORAL_UI_URL={ui}")
    web = await (await run("serve")).ready()

    codec = ["--codec-endpoint", f"{web.url}/codec", "--codec-auth", f"Bearer {STAFF_TOKEN}"]
    assert canary in await temporal_cli(site, session, "show", "--detailed", *codec)
    assert canary not in await temporal_cli(site, session, "show", "--detailed")

    sealed = MessageToDict(Payloads(payloads=await site.client.temporal.data_converter.encode([canary])))
    async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        nobodys, customers, staffs = [
            await http.post(
                f"{web.url}/codec/decode",
                json=sealed,
                headers={"origin": ui, "sec-fetch-site": "same-site", "cookie": f"freewheel_token={token}"},
            )
            for token in ("x", TOKEN, STAFF_TOKEN)
        ]
    assert (nobodys.status_code, customers.status_code) == (401, 403)
    assert staffs.headers["access-control-allow-origin"] == ui
    assert json.loads(ParseDict(staffs.json(), Payloads()).payloads[0].data) == canary


@pytest.mark.parametrize("wrong", [[new_key()], []], ids=["another key", "no key"])
async def test_a_worker_with_the_wrong_keys_touches_nothing(site, wrong):
    await deploy(site, new_key())
    session = site.session()
    await session.ask("one")
    await site.stop()
    sent = await session.send("two")
    handle = site.client.temporal.get_workflow_handle(session.id)
    before = files_of(site.directory / "store")

    settings = with_keys(site, *wrong)
    async with await client_with(site, settings) as client:
        with pytest.raises(StoreError, match="FREEWHEEL_ENCRYPTION_KEYS"):
            async with run_worker(
                FreewheelPlugin(site.agent, settings=settings, providers=site.provider), client.temporal
            ):
                pass

    assert files_of(site.directory / "store") == before
    assert (await handle.fetch_history()).events[-1].HasField("workflow_task_scheduled_event_attributes")
    await site.start()
    assert (await session.wait(sent)).text == "Heard two"


@pytest.mark.parametrize(
    "case", ["another key", "no key", "a key that came first too soon", "keyless workers"]
)
async def test_a_client_with_the_wrong_keys_is_refused_before_it_sends(site, case):
    key, other = new_key(), new_key()
    await deploy(site, *([] if case == "keyless workers" else [key]))
    session = site.session(Caller(id="ann"))
    await session.ask("one")
    before = files_of(site.directory / "store")
    wrong = {"no key": [], "a key that came first too soon": [other, key]}.get(case, [other])

    async with await client_with(site, with_keys(site, *wrong)) as client:
        theirs = client.session(session.id)
        for action in (
            theirs.send("two"),
            theirs.ask("two"),
            theirs.state(),
            client.check(),
            anext(client.sessions()),
        ):
            with pytest.raises(FreewheelError, match="Give it their FREEWHEEL_ENCRYPTION_KEYS"):
                await action

    assert files_of(site.directory / "store") == before
    assert (await session.ask("three")).text == "Heard three"
    assert [event.text for event in await log_of(session, "message.received")] == ["one", "three"]
