"""Sort any number of reads into chunks, in bounded memory."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from distdeconv.fragments import Fragments
from distdeconv.reference.packing import pack, unpack

_SPILL_BYTES = 2**27


def by_chunk(
    batches: Iterable[Fragments], start: int, stop: int, size: int
) -> Iterator[tuple[int, Fragments]]:
    """Each chunk with all the reads that overlap it, sorted. Input may be in any order and of any size."""
    places: dict[int, list[tuple[int, int]]] = defaultdict(list)
    with tempfile.SpooledTemporaryFile(_SPILL_BYTES) as spill:
        for batch in batches:
            for chunk, reads in _split(batch.sorted(), size):
                if start <= chunk * size < stop:
                    places[chunk].append((spill.tell(), reads.n_rows))
                    pickle.dump(pack(reads), spill, pickle.HIGHEST_PROTOCOL)
        for chunk in sorted(places):
            pieces = []
            for offset, rows in places[chunk]:
                spill.seek(offset)
                pieces.append(unpack(pickle.load(spill), rows))
            yield chunk, Fragments.concatenate(pieces).sorted()


def _split(reads: Fragments, size: int) -> Iterator[tuple[int, Fragments]]:
    if not reads.n_rows:
        return
    end = reads.end
    reach = np.maximum.accumulate(end)
    chunk = int(reads.first[0]) // size
    while (low := int(np.searchsorted(reach, chunk * size, side="right"))) < reads.n_rows:
        chunk = max(chunk, int(reads.first[low]) // size)
        high = int(np.searchsorted(reads.first, (chunk + 1) * size))
        yield chunk, reads.between(low, high).take(end[low:high] > chunk * size)
        chunk += 1
