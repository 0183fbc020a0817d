"""Runs a job's tasks on this machine's cores."""

import contextvars
import ctypes
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.threaded
from dask.task_spec import Task

from distdeconv.cluster import tasks


def run_on_threads(
    name: str,
    function: Callable[..., Any],
    calls: Mapping[int, Sequence[Any]],
    shared: Sequence[Any],
    deliver: Callable[[int, Any], None],
    workers: int,
) -> None:
    """No task is still running when this returns or raises."""
    context, results, busy = contextvars.copy_context(), {}, set()
    pending = deque(calls)

    def call_next() -> int:
        """Dask orders independent tasks as it likes, but a reduction frees memory only if neighbours meet."""
        busy.add(threading.get_ident())
        try:
            at = pending.popleft()
            results[at] = context.copy().run(tasks.run, function, *calls[at], *shared)
        finally:
            busy.discard(threading.get_ident())
        return at

    def after_task(key: Any, at: int, *state: Any) -> None:
        deliver(at, results.pop(at))

    graph = {(name, slot): Task((name, slot), call_next) for slot in range(len(calls))}
    with ThreadPoolExecutor(workers, name) as pool:
        try:
            dask.threaded.get(graph, list(graph), pool=pool, callbacks=[(None, None, None, after_task, None)])
        except KeyboardInterrupt:
            pending.clear()
            for thread in list(busy):  # only the main thread hears Ctrl-C, and a task may take minutes
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt)
                )
            raise
