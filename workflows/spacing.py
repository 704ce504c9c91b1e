"""Keeps each workflow task that had news apart from the next one, on replay.

The SDK (1.38) joins two tasks if neither the first nor the one before it issued a command, and no event comes between
the two, as when the second is for an update, or follows a query that cut in on a local activity. The first one's news
would then have the second's time, perhaps months later. Where that could happen, a task issues a command for nothing.
"""

from temporalio import workflow

TWO_TASKS = 6
"""The history events that two workflow tasks take, leaving aside their commands and their news."""


def mark_task() -> None:
    workflow.upsert_memo({"freewheel_task": workflow.info().get_current_history_length()})


class Spacer:
    """To count too few commands only costs a needless mark."""

    def __init__(self) -> None:
        self._task = self._commands = 0
        """The last task that is known to have issued commands, by the length of history, and how many."""

    def count(self) -> None:
        """This task issues one more. A local activity does so only as it finishes, and an update as it arrives."""
        task = workflow.info().get_current_history_length()
        self._task, self._commands = task, self._commands + 1 if task == self._task else 1

    def forget(self) -> None:
        """A command that is cancelled by the task that made it is never issued."""
        self._task = self._commands = 0

    def keep_apart(self) -> None:
        # A task that went unnoticed can hide only in a longer stretch of history.
        if workflow.info().get_current_history_length() - self._task > self._commands + TWO_TASKS:
            mark_task()
            self.count()
