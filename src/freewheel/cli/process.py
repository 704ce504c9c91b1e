"""The process of a command that runs for long: its signals and its garbage."""

import asyncio
import gc
import signal
import sys


def collect_from_now_on() -> None:
    """For when the imports are done. `main` all but turns collection off, and evicted sessions are cycles."""
    gc.freeze()  # Each full collection would walk the SDKs' thousands of classes again.
    gc.collect()  # Or those would still count, and put off the next one.
    gc.set_threshold(700)


def stop_on_signals() -> None:
    """Closing the terminal stops the server too."""
    if sys.platform == "win32":
        return
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
