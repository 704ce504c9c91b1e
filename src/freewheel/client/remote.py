"""Temporal and the store, as all of a client's sessions share them."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from freewheel.errors import Unavailable
from freewheel.keys import Keyring
from freewheel.pairing import check_keys, pair
from freewheel.store import Store

TRUST_SECONDS = 600
"""How long a session that was open is taken to be known to Temporal. No retention is shorter than an hour."""
TRUST_BYTES = 1024 * 1024
MAX_TRUSTED = 10_000
POLLS_SECONDS = 5.0
MAX_IN_FLIGHT = 8
"""A burst waits here. In the server's queue it would hold up workers' heartbeats, and be taken for a crash."""


@contextmanager
def reaching() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise Unavailable(
            f"Temporal didn't take the request ({error.status.name}): {error.message}"
        ) from error


class Trust(NamedTuple):
    """It spares each input a look at its session."""

    until: float
    sent: int
    """Bytes signalled since the last look."""


@dataclass
class Remote:
    temporal: Client
    task_queue: str
    unchecked_store: Store
    keyring: Keyring
    keys_agree: bool = False
    paired: bool = False
    _trusted: OrderedDict[str, Trust] = field(default_factory=OrderedDict)
    updating: set[str] = field(default_factory=set)
    requests: asyncio.Semaphore = field(default_factory=partial(asyncio.Semaphore, MAX_IN_FLIGHT))
    """Room for those that the server answers by itself."""
    unaccepted: asyncio.Semaphore = field(default_factory=partial(asyncio.Semaphore, MAX_IN_FLIGHT))
    """Room for updates that no worker has taken yet, so that turns begin no faster than workers can begin them."""

    async def polls(self) -> list[datetime] | None:
        """When each worker last asked for work, by the server's clock. None if Temporal won't say."""
        request = DescribeTaskQueueRequest(
            namespace=self.temporal.namespace, task_queue=TaskQueue(name=self.task_queue)
        )
        with suppress(RPCError):
            service = self.temporal.workflow_service
            found = await service.describe_task_queue(request, timeout=timedelta(seconds=POLLS_SECONDS))
            return [poller.last_access_time.ToDatetime() for poller in found.pollers]
        return None

    async def check_keys(self) -> None:
        """Before anything is sent: a signal that the workers can't open would halt its session."""
        if not self.keys_agree:
            with reaching():
                self.keys_agree = await check_keys(self.temporal, self.task_queue, self.keyring)

    async def store(self) -> Store:
        await self.check_keys()
        if not self.paired:
            with reaching():
                await pair(self.temporal, self.task_queue, self.unchecked_store)
            self.paired = True
        return self.unchecked_store

    def trusts(self, session_id: str) -> bool:
        trust = self._trusted.get(session_id)
        return trust is not None and time.monotonic() < trust.until and trust.sent < TRUST_BYTES

    def trust(self, session_id: str, sent: int = 0) -> None:
        if earlier := self._trusted.pop(session_id, None):
            sent += earlier.sent
        self._trusted[session_id] = Trust(time.monotonic() + TRUST_SECONDS, sent)
        if len(self._trusted) > MAX_TRUSTED:
            self._trusted.popitem(last=False)

    def distrust(self, session_id: str) -> None:
        self._trusted.pop(session_id, None)
