"""Sort any number of reads into chunks, in bounded memory."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from distdeconv.fragments import Fragments
from distdeconv.reference.packing import pack, unpack

_HELD_BYTES = 2**25  # the rest waits, packed, in a temporary file


def by_chunk(
    batches: Iterable[Fragments], start: int, stop: int, size: int
) -> Iterator[tuple[int, Fragments]]:
    """Each chunk with all the reads that overlap it, sorted. Input may be in any order and of any size."""
    held: dict[int, list[Fragments]] = defaultdict(list)
    spilled: dict[int, list[tuple[int, int]]] = defaultdict(list)
    room = _HELD_BYTES
    with tempfile.TemporaryFile() as spill:
        for batch in batches:
            for chunk, reads in _split(batch.sorted(), size):
                if not start <= chunk * size < stop:
                    continue
                room -= sum(column.nbytes for column in reads)
                if room >= 0:
                    held[chunk].append(reads)
                else:
                    spilled[chunk].append((spill.tell(), reads.n_rows))
                    pickle.dump(pack(reads), spill, pickle.HIGHEST_PROTOCOL)
        for chunk in sorted({*held, *spilled}):
            pieces = held.pop(chunk, [])
            for offset, rows in spilled[chunk]:
                spill.seek(offset)
                pieces.append(unpack(pickle.load(spill), rows))
            whole = Fragments.concatenate(pieces).sorted()
            pieces.clear()  # or the caller would work with two copies in memory
            yield chunk, whole
            del whole


def _split(reads: Fragments, size: int) -> Iterator[tuple[int, Fragments]]:
    if not reads.n_rows:
        return
    end, chunk = reads.end, int(reads.first[0]) // size
    if end.max() <= (chunk + 1) * size:
        yield chunk, reads
        return
    reach = np.maximum.accumulate(end)
    while (low := int(np.searchsorted(reach, chunk * size, side="right"))) < reads.n_rows:
        chunk = max(chunk, int(reads.first[low]) // size)
        high = int(np.searchsorted(reads.first, (chunk + 1) * size))
        yield chunk, reads.between(low, high).take(end[low:high] > chunk * size)
        chunk += 1
