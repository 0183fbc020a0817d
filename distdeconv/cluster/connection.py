"""Choose where the jobs of a stage run."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from distdeconv import paths
from distdeconv.errors import UsageError
from distdeconv.options.base import ComputeOptions

local_workers: ContextVar[int | None] = ContextVar("local_workers", default=None)


@contextmanager
def connect(options: ComputeOptions) -> Iterator[None]:
    """Every stage runs inside this. What `options` leave unset is inherited from an enclosing stage."""
    with ExitStack() as stack:
        if options.workers:
            stack.callback(local_workers.reset, local_workers.set(options.workers))
        if options.storage_options:
            stack.callback(paths.storage_options.reset, paths.storage_options.set(options.storage_options))
        if options.scheduler:
            from distributed import Client

            try:
                stack.enter_context(Client(options.scheduler))
            except (OSError, ValueError):
                address = paths.shown(options.scheduler)
                raise UsageError(f"no Dask scheduler answers at {address}. Check --scheduler.") from None
        yield


def active_client() -> Any:
    """The user's `distributed.Client`, or None. Inside a task there is none: nested jobs run in place."""
    distributed = sys.modules.get("distributed")
    try:
        return distributed and distributed.default_client()
    except ValueError:
        return None
