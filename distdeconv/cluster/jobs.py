"""Map and map-reduce, with the same answer on threads and on any cluster.

Functions are module-level and are called as `function(item, *shared)`. Each of `shared` travels to a worker
once. A job that is started from inside a task runs serially within that task.
"""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import dask.threaded
from dask.task_spec import DataNode, Task, TaskRef
from threadpoolctl import threadpool_limits

from distdeconv.cluster.connection import active_client, local_workers

Result = TypeVar("Result")

_FAN_IN = 8
_inside_task = threading.local()


def map_tasks(name: str, function: Callable[..., Result], items: Sequence[Any], *shared: Any) -> list[Result]:
    """One task per item; the results in the items' order. `name` is what people see, such as "ingest"."""
    if _is_nested():
        return [function(item, *shared) for item in items]
    graph, keys = _map_graph(name, function, items, shared)
    return _compute(graph, keys)


def map_reduce(
    name: str,
    function: Callable[..., Result],
    combine: Callable[[Result, Result], Result],
    items: Sequence[Any],
    *shared: Any,
) -> Result:
    """As `map_tasks`, then joins neighbouring results with the associative `combine`, in a fixed tree."""
    if _is_nested():
        return reduce(combine, (function(item, *shared) for item in items))
    graph, keys = _map_graph(name, function, items, shared)
    while len(keys) > 1:
        groups, level = (
            [keys[at : at + _FAN_IN] for at in range(0, len(keys), _FAN_IN)],
            _unique(f"{name}-combine"),
        )
        keys = [(level, at) for at in range(len(groups))]
        graph |= {
            key: Task(key, _fold, combine, *map(TaskRef, group))
            for key, group in zip(keys, groups, strict=True)
        }
    return _compute(graph, keys)[0]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Held:
    """Items that stay on the workers, for jobs that pass over the same data many times."""

    name: str
    items: list[Any]
    client: Any

    def map(self, function: Callable[..., Result], arguments: Sequence[Any], *shared: Any) -> list[Result]:
        """Calls `function(item, argument, *shared)` for each item and its own argument."""
        if self.client is None:
            pairs = list(zip(self.items, arguments, strict=True))
            return map_tasks(self.name, _spread, pairs, function, *shared)
        common = [self.client.scatter([value], hash=False)[0] for value in shared]
        futures = [
            self.client.submit(_call, function, item, argument, *common, key=_unique(self.name))
            for item, argument in zip(self.items, arguments, strict=True)
        ]
        return list(self.client.gather(futures))


@contextmanager
def hold(name: str, items: Sequence[Any]) -> Iterator[Held]:
    client = None if _is_nested() else active_client()
    yield Held(name, client.scatter(list(items), hash=False) if client else list(items), client)


def _map_graph(
    name: str, function: Callable[..., Any], items: Sequence[Any], shared: Sequence[Any]
) -> tuple[dict[Any, Any], list[Any]]:
    common, prefix = _unique(f"{name}-inputs"), _unique(name)
    graph: dict[Any, Any] = {common: DataNode(common, _Opaque(shared))}
    keys = [(prefix, at) for at in range(len(items))]
    for key, item in zip(keys, items, strict=True):
        graph[key] = Task(key, _run, function, _Opaque(item), TaskRef(common))
    return graph, keys


def _compute(graph: dict[Any, Any], keys: list[Any]) -> list[Any]:
    if client := active_client():
        return list(client.get(graph, keys))
    with threadpool_limits(1):
        return list(dask.threaded.get(graph, keys, num_workers=local_workers.get()))


@dataclass(frozen=True)
class _Opaque:
    """Keeps Dask from searching a value for tasks and keys."""

    value: Any


def _run(function: Callable[..., Result], item: _Opaque, shared: _Opaque) -> Result:
    return _call(function, item.value, *shared.value)


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    _inside_task.active = True
    try:
        return function(*arguments)
    finally:
        _inside_task.active = False


def _spread(pair: tuple[Any, Any], function: Callable[..., Result], *shared: Any) -> Result:
    return function(*pair, *shared)


def _fold(combine: Callable[[Result, Result], Result], *results: Result) -> Result:
    return reduce(combine, results)


def _is_nested() -> bool:
    return getattr(_inside_task, "active", False)


def _unique(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"
