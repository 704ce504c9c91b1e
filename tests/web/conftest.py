"""One worker and one app on loopback for the whole package. The model does what each message tells it to."""

import asyncio
import json
import uuid
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
import pytest

from freewheel import Caller
from freewheel.authoring import load_agent
from freewheel.ports import listen_locally
from freewheel.serving import serving
from freewheel.testing import Failure, Reply, StandIn, call, thinking
from freewheel.web.app import create_app
from freewheel.web.auth import static_tokens
from tests.conftest import World

ANA = Caller(id="cust_1", attributes={"risk": "SECRET-attribute"})
BO = Caller(id="cust_2")
STAFF = Caller(id="SECRET-staff", role="staff")
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
WORDS = " ".join(f"word{n}" for n in range(12))


def token(caller):
    return f"a-long-token-of-{caller.id}"


def bearer(caller):
    return {"Authorization": f"Bearer {token(caller)}"}


authenticate = static_tokens({token(caller): caller for caller in (ANA, BO, STAFF)})


def tool_file(options, signature, *body):
    head = "from freewheel import Approval, ToolError, tool\nfrom ..lib.slots import basket, margin\n"
    return f'{head}@tool({options})\ndef {signature}:\n    """SECRET-description."""\n    ' + "\n    ".join(
        body
    )


AGENT = {
    "instructions.md": "You answer for a shop. SECRET-prompt.",
    "lib/slots.py": """
        from freewheel import define_state
        basket = define_state("basket", list[str], public=True)
        margin = define_state("margin", list[str])
        """,
    "tools/add.py": tool_file(
        "effect='state', inline=True, public=True",
        "add(item: str, times: int = 1)",
        "basket.update(lambda items: [*items, item])",
        "margin.update(lambda _: ['SECRET-slot'])",
        "return item * times",
    ),
    "tools/audit.py": tool_file(
        "effect='read', inline=True", "audit(why: str)", "return 'SECRET-output' * 2000"
    ),
    "tools/crash.py": tool_file(
        "effect='read', inline=True, public=True", "crash()", "raise ToolError('SECRET-error')"
    ),
    "tools/order.py": tool_file("approval=True, public=True", "order(item: str)", "return f'ordered {item}'"),
    "tools/refund.py": tool_file(
        "approval=Approval(who='staff', summary=lambda: 'SECRET-summary')",
        "refund()",
        "return 'SECRET-refund'",
    ),
    "subagents/buyer/instructions.md": "You buy parts.",
    "subagents/buyer/agent.py": "from freewheel import Agent\nagent = Agent(description='Buys parts.')",
}

REPLIES = {
    "add": ["Let me see.", call("add", item="bell")],
    "add much": call("add", item="bell", times=10_000),
    "private": [thinking("SECRET-thought"), call("audit", why="SECRET-input"), call("crash"), call("refund")],
    "order": call("order", item="pump"),
    "refund": call("refund"),
    "question": call("ask_question", question="Which bike?", choices=["Red", "Blue"]),
    "delegate": call("buyer", task="SECRET-task"),
    "fail": Failure(401, "authentication_error", "SECRET-key is wrong"),
    "slowly": Reply(WORDS, tokens_per_second=60),
    "for ever": Reply("and on " * 2000, tokens_per_second=40),
}


def respond(conversation):
    return "Done." if conversation.results else REPLIES.get(conversation.user_text, "Noted.")


@asynccontextmanager
async def listening(app):
    listener = listen_locally()
    async with serving(app, listener):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def http(url, caller=None, **options):
    headers = bearer(caller) if caller else {}
    return httpx2.AsyncClient(
        base_url=url, headers=headers, trust_env=False, timeout=60, verify=False, **options
    )


class Shop(World):
    async def open(self, stack):
        self.write(AGENT)
        self.definition = load_agent(self.agent)
        await self.start(agent=self.definition)
        stack.push_async_callback(self.client.close)
        stack.push_async_callback(self.stop)
        self.url = await stack.enter_async_context(listening(self.app()))
        self.ana, self.bo, self.staff, self.nobody = [
            await stack.enter_async_context(http(self.url, caller)) for caller in (ANA, BO, STAFF, None)
        ]

    def app(self, client=None, **options):
        options = {"authenticate": authenticate, "rate_limit": 0, **options}
        return create_app(self.definition, client or self.client, **options)

    @asynccontextmanager
    async def replica(self, caller=ANA, client=None, **options):
        async with listening(self.app(client, **options)) as url, http(url, caller) as user:
            yield user


@asynccontextmanager
async def opened_shop(server, directory, **settings):
    async with AsyncExitStack() as stack:
        shop = Shop(server, stack.enter_context(StandIn(respond)), directory)
        shop.settings = shop.settings.model_copy(update=settings)
        await shop.open(stack)
        yield shop
    assert shop.model.rejected == []


@pytest.fixture(scope="package")
async def shop(server, tmp_path_factory):
    async with opened_shop(server, tmp_path_factory.mktemp("web")) as shop:
        yield shop


def new_path():
    return f"/v1/sessions/s-{uuid.uuid4().hex[:8]}"


def id_of(path):
    return path.rpartition("/")[2]


@pytest.fixture
def path():
    """A session that hasn't begun."""
    return new_path()


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def refusal(response, status, code=None):
    """The message of an error, which must have the one shape."""
    (error,) = ok(response, status).values()
    assert response.json() == {"error": {"code": code or error["code"], "message": error["message"]}}
    return error["message"]


async def ask(user, path, text, **fields):
    return ok(await user.post(f"{path}/messages?wait=true", json={"text": text, **fields}))


class Stream:
    """Reads server-sent events as an EventSource does."""

    def __init__(self, response):
        assert response.headers["content-type"].startswith("text/event-stream"), response
        self.items, self.last_id = [], None
        self._lines = response.aiter_lines()

    async def until(self, wanted=None):
        """All the items so far, up to the next one of a type or that passes a check, or else to the end."""
        check = wanted if callable(wanted) else lambda item: wanted and item.get("type") == wanted
        async with asyncio.timeout(60):
            while (line := await anext(self._lines, None)) is not None:
                name, _, value = line.partition(": ")
                if name == "id":
                    self.last_id = value
                elif name == "data":
                    self.items.append(json.loads(value))
                    if check(self.items[-1]):
                        return self.items
        assert wanted is None, self.items
        return self.items


@asynccontextmanager
async def stream(user, path, **options):
    async with user.stream("GET", f"{path}/events", **options) as response:
        yield Stream(response)


async def log(user, path, **params):
    async with stream(user, path, params={"follow": False, **params}) as events:
        return await events.until()


def only(items, type):
    return [item for item in items if item["type"] == type]
