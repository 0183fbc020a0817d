"""Sizes work by the number of cores that will do it."""

from collections.abc import Sequence
from typing import TypeVar

import dask.system

from distdeconv.cluster.connection import active_client, local_workers

Item = TypeVar("Item")


def n_cores() -> int:
    if client := active_client():
        return max(sum(client.nthreads().values()), 1)
    return int(local_workers.get() or dask.system.CPU_COUNT)


def in_groups(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """As few groups of at most `most` as keep every core busy, for items that share work within a task."""
    cores = n_cores()
    n_groups = min(-(-len(items) // (most * cores)) * cores, len(items))
    return [items[at::n_groups] for at in range(n_groups)]
