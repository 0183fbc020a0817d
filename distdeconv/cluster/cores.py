"""Sizes work by the number of cores that will do it."""

import os
from collections.abc import Sequence
from typing import TypeVar

import dask.system

from distdeconv.cluster.connection import active_client, local_workers

Item = TypeVar("Item")

_AWAITED_CORES = 32  # of a queued or adaptive cluster, which grows only if it is given enough tasks


def n_cores() -> int:
    if client := active_client():
        return sum(client.nthreads().values()) or _AWAITED_CORES
    return int(local_workers.get() or dask.system.CPU_COUNT)


def in_groups(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """As few groups of at most `most` as keep every core busy, for items that share work within a task.

    Each item may keep a file open.
    """
    cores = n_cores()
    most = max(min(most, os.sysconf("SC_OPEN_MAX") // (2 * cores)), 1)
    n_groups = min(-(-len(items) // (most * cores)) * cores, len(items))
    return [items[at::n_groups] for at in range(n_groups)]
