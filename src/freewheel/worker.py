"""The worker: an agent's sessions and activities, alone or as a plugin to a worker of your own."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from functools import partial
from importlib.metadata import version
from typing import Any

import structlog
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.plugin import SimplePlugin
from temporalio.service import RPCError
from temporalio.worker import FixedSizeSlotSupplier, Worker, WorkerConfig, WorkerTuner

from freewheel.activities import archive, hooks, opening, rescue
from freewheel.activities.agents import Agents, ProviderFor
from freewheel.activities.model import Model
from freewheel.activities.site import Site, as_activity
from freewheel.activities.tools import Tools
from freewheel.authoring import load_agent
from freewheel.authoring.definition import Definition
from freewheel.codec import encrypts
from freewheel.connection import connect, data_converter
from freewheel.errors import FreewheelError
from freewheel.live import Live
from freewheel.log import jobs, wire
from freewheel.observability.tracing import spans
from freewheel.pacing import Pacer
from freewheel.pairing import announce_keys, pair
from freewheel.phantoms import PhantomGuard
from freewheel.runs import is_indexed
from freewheel.settings import Settings, load_settings
from freewheel.store import Store
from freewheel.workflows.calls import MAX_PARALLEL
from freewheel.workflows.session import Session

ROLL_AT = 800
WORKFLOW_TASKS = 16
"""After a deploy, each of these may be replaying up to `ROLL_AT` events, and all must finish within their time-out."""

TUNING: WorkerConfig = {
    # With the heartbeat time-out, these two decide what a killed worker costs a turn.
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=1),
    "max_heartbeat_throttle_interval": timedelta(milliseconds=900),
    "graceful_shutdown_timeout": timedelta(seconds=25),
    "max_cached_workflows": 1000,
    "max_eager_activity_reservations_per_workflow_task": MAX_PARALLEL,
    # The workflow runs none of the agent's code, so it needs no thread of its own, and no detector of deadlocks
    # that a busy machine would set off. Those two are what this turns off.
    "debug_mode": True,
    # By default the SDK reads and hashes every module that has been imported.
    "build_id": f"freewheel-{version('freewheel')}",
}

log = structlog.get_logger("freewheel.worker")


class FreewheelPlugin(SimplePlugin):
    """Adds an agent to a Temporal worker.

    `resources` replaces some of the agent's, by handle or name. `providers` gives the provider for each model's name,
    in place of the agent's own. `roll_at` is the length of history at which a session's workflow continues as new.
    """

    def __init__(
        self,
        agent: Definition | str | os.PathLike[str] = "agent",
        *,
        settings: Settings | None = None,
        resources: Mapping[Any, Any] | None = None,
        providers: ProviderFor | None = None,
        roll_at: int = ROLL_AT,
    ) -> None:
        self.settings = settings = settings or load_settings()
        self.definition = agent if isinstance(agent, Definition) else load_agent(agent)
        keyring = settings.keyring
        live = Live(settings.redis_url, keyring)
        self._site = site = Site(Agents(resources, providers), Store(settings.store, keyring), live, roll_at)
        self._started = False
        self._guards: dict[str, PhantomGuard] = {}
        spans()
        model, tools = Model(site), Tools(site)
        super().__init__(
            "freewheel",
            data_converter=(lambda base: data_converter(keyring, base) if base else data_converter(keyring)),
            workflows=[Session],
            activities=[
                as_activity(jobs.Open, partial(opening.open_session, site), lean=False),
                as_activity(jobs.Step, model.step),
                as_activity(jobs.Compact, model.compact),
                as_activity(jobs.RunTool, tools.run, lean=False),
                as_activity(jobs.Verdict, tools.verdict, lean=False),
                as_activity(jobs.CheckSlot, tools.check_slot),
                as_activity(jobs.RunHook, partial(hooks.run_hook, site)),
                as_activity(jobs.Archive, partial(archive.archive, site)),
            ],
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        if self.settings.keyring and not encrypts(config["client"].data_converter):
            raise FreewheelError(
                "FREEWHEEL_ENCRYPTION_KEYS is set, but this worker's Temporal client doesn't encrypt. "
                "Give the plugin to the client, last in Client.connect(plugins=[...]), and not to the worker."
            )
        assert isinstance(self.activities, Sequence)
        if self.activities[0] in config.get("activities", ()):
            return config  # It was given to both the client and the worker.
        config = super().configure_worker(config)
        guard = self._guards[config["task_queue"]] = PhantomGuard(config["unsandboxed_workflow_runner"])
        config["unsandboxed_workflow_runner"] = guard
        # The worker's other settings stay its owner's, but a cancel reaches an activity only by heartbeat.
        config["max_heartbeat_throttle_interval"] = TUNING["max_heartbeat_throttle_interval"]
        if not config.get("graceful_shutdown_timeout"):  # The SDK's default would cut off each running call.
            config["graceful_shutdown_timeout"] = TUNING["graceful_shutdown_timeout"]
        return config

    async def run_worker(self, worker: Worker, next: Any) -> None:
        self._guards[worker.task_queue].worker = worker
        if self._started:
            return await super().run_worker(worker, next)
        async with self.started(worker.client, worker.task_queue):
            await super().run_worker(worker, next)

    @asynccontextmanager
    async def started(self, temporal: Client, task_queue: str) -> AsyncIterator[None]:
        """Open the agent, and check the keys and the store. A worker that fails here has touched no session."""
        site = self._site
        site.live.namespace = temporal.namespace
        await site.agents.open(self.definition)
        try:
            await pair(temporal, task_queue, site.store)
            await site.store.check_keys()
            await announce_keys(temporal, task_queue, self.settings.keyring)
            site.indexed = await _register_search_attributes(temporal)
            await rescue.adopt_stranded(temporal, task_queue, site.store)
            self._started = True
            yield
        finally:
            self._started = False
            await site.agents.close()
            await site.live.close()

    async def reload(self, definition: Definition) -> None:
        """Give sessions a new version of the agent from their next step on, if it can be opened."""
        await self._site.agents.open(definition)
        self.definition = definition


@asynccontextmanager
async def run_worker(
    plugin: FreewheelPlugin, temporal: Client | None = None, **tuning: Any
) -> AsyncIterator[Worker]:
    """Run a worker for the length of the block. Leaving it lets running calls finish, for up to 25 seconds."""
    queue = plugin.settings.task_queue
    temporal = temporal or await connect(plugin.settings)
    pacer = Pacer()
    tuner = WorkerTuner.create_composite(
        workflow_supplier=FixedSizeSlotSupplier(WORKFLOW_TASKS),
        activity_supplier=pacer,
        local_activity_supplier=FixedSizeSlotSupplier(200),
        nexus_supplier=FixedSizeSlotSupplier(1),
    )
    options: dict[str, Any] = {**TUNING, "tuner": tuner, "interceptors": [pacer], **tuning}
    async with (
        plugin.started(temporal, queue),
        AsyncExitStack() as stopped,
        Worker(temporal, task_queue=queue, plugins=[plugin], **options) as worker,
    ):
        log.info("worker started", agent=plugin.definition.name, task_queue=queue)
        try:
            yield worker
        finally:
            overdue = worker.config(active_config=True)["graceful_shutdown_timeout"].total_seconds() + 2
            later = asyncio.get_running_loop().call_later(overdue, plugin._guards[queue].evict_all)
            stopped.callback(later.cancel)


async def _register_search_attributes(temporal: Client) -> bool:
    """Whether the namespace has them. Temporal Cloud lets only its own tools add them; listing works without."""
    if await is_indexed(temporal):
        return True
    kinds = {
        wire.OWNER_KEY.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD,
        wire.NEEDS_KEY.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD_LIST,
    }
    try:
        request = AddSearchAttributesRequest(namespace=temporal.namespace, search_attributes=kinds)
        await temporal.operator_service.add_search_attributes(request)
    except RPCError as error:
        log.info("search attributes couldn't be added, so listing filters on memos", status=error.status.name)
    return await is_indexed(temporal)
