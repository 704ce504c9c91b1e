"""The real app on loopback, mounted under a prefix, and Chromium to look at it."""

import os
import shutil
import textwrap
from contextlib import AsyncExitStack

import pytest
from fastapi import FastAPI
from playwright.async_api import async_playwright, expect

from freewheel import Caller
from freewheel.authoring import load_agent
from freewheel.ports import listen_locally
from freewheel.serving import serving
from freewheel.web.app import create_app

ANA, BO, STAFF = Caller(id="cust_1"), Caller(id="cust_2"), Caller(id="desk_1", role="staff")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Whatever those leave on has nowhere to go.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PHONE = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
PATIENCE = 30_000
expect.set_options(timeout=PATIENCE)

_HEAD = """
import asyncio
from pathlib import Path
from typing import Any
from freewheel import Approval, ToolError, tool

async def gate():
    while not (Path(__file__).parents[2] / "gate").exists():
        await asyncio.sleep(0.02)
"""


def tool_file(name, options, body="return value"):
    """A tool that by default returns what it is given, so that the model's script decides its result."""
    return {
        f"tools/{name}.py": f"{_HEAD}\n@tool({options})\nasync def {name}(value: Any = None) -> Any:\n"
        f"    'For a test.'\n{textwrap.indent(body, '    ')}\n"
    }


def showing(name, kind):
    return tool_file(name, f"effect='read', inline=True, public=True, kind={kind!r}")


AGENT = {
    "instructions.md": "You answer for a shop. Our margin is SECRET-prompt.",
    "lib/basket.py": "from freewheel import define_state\nbasket = define_state('basket', list[str])",
    **showing("plain", None),
    **showing("find", "search"),
    **showing("rows", "table"),
    **tool_file("private", "effect='read', inline=True"),
    **tool_file("slow", "effect='read', public=True", "await gate()\nreturn value"),
    **tool_file("broken", "effect='read', inline=True, public=True", "raise ToolError(value)"),
    **tool_file("order", "public=True, approval=Approval(summary=lambda value: f'Order {value}')"),
    **tool_file("refund", "approval=Approval(who='staff', summary=lambda value: f'Refund {value}')"),
    **tool_file(
        "add",
        "effect='state', inline=True",
        "from ..lib.basket import basket\nbasket.update(lambda items: [*items, value])",
    ),
}


@pytest.fixture(scope="package")
async def browser():
    path = shutil.which("chromium")
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium isn't on PATH")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=FLAGS)


async def authenticate(request):
    token = request.headers.get("authorization", "").removeprefix("Bearer token-of-")
    return {caller.id: caller for caller in (ANA, BO, STAFF)}.get(token)


class Console:
    def __init__(self, world, browser):
        self.world, self.browser = world, browser
        self.port = 0
        self.faults = []
        """Script errors, breaches of the content security policy, and requests for anything but the app."""
        self._server, self._contexts = AsyncExitStack(), AsyncExitStack()

    async def start(self, files=None, agent=None):
        """Returns a session of Ana's."""
        self.world.write({**AGENT, **(files or {})})
        self.agent = load_agent(agent or self.world.agent)
        await self.world.start(agent=self.agent)
        await self.serve()
        return self.world.session(ANA)

    async def serve(self):
        """A new replica, at the address of the last."""
        host = FastAPI()
        options = {"authenticate": authenticate, "temporal_ui_url": "http://127.0.0.1:8233"}
        host.mount("/help", create_app(self.agent, self.world.client, **options))
        listener = listen_locally(self.port)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/help/console"
        await self._server.enter_async_context(serving(host, listener))

    async def drop(self):
        await self._server.aclose()

    def open_gate(self):
        (self.world.directory / "gate").touch()

    async def open(self, caller, path, **options):
        context = await self._contexts.enter_async_context(await self.browser.new_context(**options))
        context.set_default_timeout(PATIENCE)
        if caller:
            cookie = {"name": "freewheel_token", "value": f"token-of-{caller.id}", "url": self.url}
            await context.add_cookies([cookie])
        page = await context.new_page()
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and self.faults.append(line.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or self.faults.append(sent.url))
        await page.goto(self.url + path)
        return page

    async def chat(self, session, **options):
        await session.start()
        return await self.open(ANA, f"/sessions/{session.id}/chat", **options)

    async def staff(self, session, view="desk", **options):
        return await self.open(STAFF, f"/sessions/{session.id}/{view}", **options)

    async def close(self):
        await self._contexts.aclose()
        await self.drop()


@pytest.fixture
async def console(world, browser):
    console = Console(world, browser)
    yield console
    console.open_gate()
    await console.close()
    assert console.faults == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def node(page, tool):
    return page.locator(
        f".node:has(> .head > .tool:text-is('{tool}'), > details > .head > .tool:text-is('{tool}'))"
    )


async def say(page, text):
    await page.wait_for_load_state()
    # The stream can show an action's effect before its own request has come back.
    await expect(page.locator(".dock [aria-busy]")).to_have_count(0)
    await page.locator(".composer textarea").fill(text)
    await page.keyboard.press("Enter")
