"""The Python examples in the README and docs/ run, and their links lead somewhere.

A block whose first line is a path in a comment (`# agent/tools/x.py`) is written into a copy of the bike shop, and
must load. Any other is executed there, with top-level `await` allowed and the settings pointing at a worker that runs
the bike shop on its offline model. The blocks of one page share a namespace.
"""

import ast
import asyncio
import inspect
import itertools
import os
import re
import runpy
import shutil
import sys
import types
import uuid
from collections import Counter
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from freewheel import Client
from freewheel.authoring import load_agent
from freewheel.connection import connect
from freewheel.offline import offline_model
from freewheel.settings import Settings
from freewheel.worker import FreewheelPlugin, run_worker
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


@pytest.fixture(scope="module")
async def shop(server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("docs")
    ours = ("ANTHROPIC_", "FREEWHEEL_", "TEMPORAL_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | {
        "BIKESHOP_JWT_SECRET": "a-secret-that-only-the-examples-use",
        "BILLING_TOKEN": "a-token-that-only-the-examples-use",
        "TEMPORAL_ADDRESS": server.address,
        "FREEWHEEL_TASK_QUEUE": f"docs-{uuid.uuid4().hex[:8]}",
        "FREEWHEEL_STORE": str(directory / "store"),
        "BIKESHOP_DATABASE_URL": f"sqlite:///{directory / 'shop.db'}",
    }
    definition = load_agent(ROOT / "agent")
    with mock.patch.dict(os.environ, environment, clear=True), offline_model(definition) as offline:
        settings = Settings()
        async with (
            Client(await connect(settings, server.address), settings) as client,
            run_worker(FreewheelPlugin(definition, settings=settings, providers=offline), client.temporal),
        ):
            yield client


@each_page
async def test_examples_run(page, shop, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "agent", tmp_path / "agent", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType(f"docs_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    try:
        with mock.patch.dict(os.environ):
            # On a thread, since an example may call `asyncio.run` or block, and the worker is on this loop.
            await asyncio.to_thread(run_page, page, vars(module))
    finally:
        # So that two pages may use one session id.
        ids = [info.id async for info in shop.sessions()]
        await asyncio.gather(*map(shop.erase, ids))


def run_page(page, namespace):
    unloaded = []
    with asyncio.Runner() as runner:
        for block in tokens(page):
            if block.type != "fence" or block.info.split()[:1] != ["python"]:
                continue
            named = re.match(r"# ([\w./-]+\.py)\n", block.content)
            file = named and Path(named[1])
            if not file or file in unloaded:
                load(unloaded)
            if file:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(block.content, "utf-8")
                unloaded.append(file)
                continue
            # Padded, so that a traceback gives the page's own line.
            source = "\n" * (block.map[0] + 1) + block.content
            code = compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(running := eval(code, namespace)):
                runner.run(running)
        load(unloaded)


def load(files):
    """Loading opens no resource and connects to nothing."""
    if not files:
        return
    agent = load_agent("agent")
    while files:
        file = files.pop(0)
        if file.parts[0] == "agent":
            agent.package.load(file.resolve())
        else:
            runpy.run_path(str(file))


@each_page
def test_links_lead_somewhere(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = [urlsplit(link) for each in inline if (link := each.attrGet("href") or each.attrGet("src"))]
    broken = []
    for link in links:
        if link.scheme or link.netloc:
            continue
        target = page.parent / unquote(link.path) if link.path else page
        if not target.exists() or (
            link.fragment and target.suffix == ".md" and unquote(link.fragment) not in anchors(target)
        ):
            broken.append(link.geturl())
    assert broken == []


def anchors(page):
    """As GitHub makes them from headings."""
    parsed, seen = tokens(page), Counter()
    for opening, heading in itertools.pairwise(parsed):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def test_each_guarantee_names_a_test_that_exists():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text("utf-8"))
    assert named and [name for name in named if f"def {name}(" not in source] == []
