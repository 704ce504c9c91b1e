"""Keeps a query from spoiling a session's history.

A query that waited for a worker comes with the history as it is by then, which may end in events that no workflow
task has delivered, or in a task that will time out. The SDK (1.38) runs the workflow on those phantoms, and keeps the
run cached. The real task then goes on from there, and records commands in an order that no replay will reproduce.
So a run that has seen phantoms must leave the cache before it works on a real task.

Such a query can also arrive after the run has moved on, and leave a stale copy cached. A follower's query fails on
that copy, so a run that fails a query leaves the cache too.
"""

from collections.abc import Callable
from weakref import WeakValueDictionary

from temporalio import workflow
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_commands import WorkflowCommand
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.worker import Worker, WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner

from freewheel.log import wire

LONE_QUERY = "legacy_query"
"""The id of a query that doesn't ride on a workflow task."""


class PhantomGuard(WorkflowRunner):
    worker: Worker

    def __init__(self, inner: WorkflowRunner) -> None:
        self._inner = inner
        self._runs: WeakValueDictionary[str, WorkflowInstance] = WeakValueDictionary()

    def prepare_workflow(self, defn: workflow._Definition) -> None:
        self._inner.prepare_workflow(defn)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = self._inner.create_instance(det)
        if det.defn.name == wire.WORKFLOW:
            instance.activate = _Guarded(instance.activate, self._evict)  # type: ignore[method-assign]
            self._runs[det.info.run_id] = instance
        return instance

    def evict_all(self) -> None:
        """Rarely, the SDK's shutdown waits for ever on a copy that queries have left. This frees it."""
        for run_id in list(self._runs):
            self._evict(run_id)

    def _evict(self, run_id: str) -> None:
        # The SDK has no public way to do this.
        self.worker._bridge_worker.request_workflow_eviction(run_id)


class _Guarded:
    def __init__(
        self,
        activate: Callable[[WorkflowActivation], WorkflowActivationCompletion],
        evict: Callable[[str], None],
    ) -> None:
        self._activate, self._evict = activate, evict
        self._replayed_to = 0
        """The length of history at the last news, if that came by replay."""
        self._size = 0

    def __call__(self, act: WorkflowActivation) -> WorkflowActivationCompletion:
        if any(job.query_workflow.query_id == LONE_QUERY for job in act.jobs):
            completion = self._activate(act)
            # Had a task committed that news, its completion would have made the history longer.
            has_phantoms = act.history_length == self._replayed_to
            # A new size means that a task has started since. Its update wouldn't be in history until it completed.
            has_phantoms |= act.history_size_bytes != self._size
            if has_phantoms or any(map(_is_failed_query, completion.successful.commands)):
                self._evict(act.run_id)
            return completion
        if not all(job.HasField("query_workflow") for job in act.jobs):
            self._replayed_to = act.history_length if act.is_replaying else 0
            self._size = act.history_size_bytes
        return self._activate(act)


def _is_failed_query(command: WorkflowCommand) -> bool:
    return command.respond_to_query.HasField("failed")
