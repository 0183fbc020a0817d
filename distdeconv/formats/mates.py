"""Joins the two reads of a pair, given on separate lines, into one fragment."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from distdeconv.accelerate import inline, kernel
from distdeconv.formats.records import NO_MATE
from distdeconv.fragments import UNOBSERVED, Fragments
from distdeconv.limits import MAX_READ_CPGS

MAX_MATE_DISTANCE = 2_000  # bases between the mates' first calls


class Mates(NamedTuple):
    reads: Fragments
    keys: np.ndarray
    places: np.ndarray  # positions along the whole genome


def join_mates(batches: Iterable[Mates]) -> Iterator[Fragments]:
    """Mates must be near each other in the file, as they are when it is sorted by position or by name."""
    held: list[Mates] = []
    n_waiting = n_new = 0
    for batch in batches:
        if not held and not batch.keys.any():
            yield batch.reads
            continue
        held.append(batch)
        n_new += batch.reads.n_rows
        if n_new > n_waiting:  # so that reads which wait in a deep pile are not hashed again for each batch
            done, waiting = _join(held, is_last=False)
            held, n_waiting, n_new = [waiting], waiting.reads.n_rows, 0
            yield done
    if held:
        yield _join(held, is_last=True)[0]


def _join(batches: list[Mates], is_last: bool) -> tuple[Fragments, Mates]:
    reads = Fragments.concatenate([batch.reads for batch in batches])
    keys, places = (np.concatenate([batch[at] for batch in batches]) for at in (1, 2))
    mate = np.full(reads.n_rows, -1)
    _find_mates(keys, places, np.full(1 << (2 * len(keys)).bit_length(), -1), mate)
    other, end = np.where(mate < 0, np.arange(len(mate)), mate), reads.end
    first = np.minimum(reads.first, reads.first[other])
    lengths = np.maximum(end, end[other]) - first
    is_near = np.abs(places - places[-1:]) <= 2 * MAX_MATE_DISTANCE
    waits = (mate < 0) & (keys != NO_MATE) & is_near & (not is_last)
    rows = np.flatnonzero((other >= np.arange(len(mate))) & ~waits)
    lengths = np.minimum(lengths[rows], MAX_READ_CPGS)
    joined = Fragments.from_lengths(
        first[rows], lengths, np.full(lengths.sum(), UNOBSERVED, np.uint8), reads.count[rows]
    )
    _overlay(reads, rows, mate, joined)
    return joined, Mates(reads.take(waits), keys[waits], places[waits])


@kernel
def _find_mates(keys: np.ndarray, places: np.ndarray, table: np.ndarray, mate: np.ndarray) -> None:
    """An open-addressed table holds the latest read of each name."""
    for row in range(len(keys)):
        if keys[row] == NO_MATE:
            continue
        slot = ((keys[row] >> 1) * -7046029254386353131 >> 32) & (len(table) - 1)
        while table[slot] >= 0 and keys[table[slot]] >> 1 != keys[row] >> 1:
            slot = (slot + 1) & (len(table) - 1)
        other = table[slot]
        is_free = other >= 0 and mate[other] < 0 and keys[other] != keys[row]
        if is_free and abs(places[row] - places[other]) <= MAX_MATE_DISTANCE:
            mate[row], mate[other] = other, row
        table[slot] = row


@kernel
def _overlay(reads: Fragments, rows: np.ndarray, mate: np.ndarray, out: Fragments) -> None:
    for at in range(len(rows)):
        for row in (rows[at], mate[rows[at]]):
            if row >= 0:
                shift = out.offsets[at] + reads.first[row] - out.first[at] - reads.offsets[row]
                for call in range(
                    reads.offsets[row], min(reads.offsets[row + 1], out.offsets[at + 1] - shift)
                ):
                    out.calls[call + shift] = _agreed(out.calls[call + shift], reads.calls[call])


@inline
def _agreed(one: int, other: int) -> int:
    """Mates that disagree leave the CpG unobserved."""
    if other == UNOBSERVED:
        return one
    return other if (one == UNOBSERVED) | (one == other) else UNOBSERVED
