"""The parts of a bgzipped text file that hold some sites, through a tabix index that fits the file."""

from collections.abc import Iterator

import numpy as np
from upath import UPath

from distdeconv.errors import InputError
from distdeconv.formats import bgzf
from distdeconv.formats.binning import BinningIndex, find_index
from distdeconv.genome.index import CpGIndex
from distdeconv.paths import open_bytes, shown

SMALL_FILE_BYTES = 2**21  # read whole in a tenth of a second
_PROBES = 8


def is_small(path: UPath) -> bool:
    with open_bytes(path) as stream:
        return stream.seek(0, 2) < SMALL_FILE_BYTES


def sound_index(path: UPath, column: int) -> BinningIndex | None:
    """The index by `column`, unless it was made for other contents. Clocks cannot tell: copies reset them."""
    index = find_index(path, (".csi", ".tbi"))
    if index is None or not len(index.chunks):
        return None
    try:
        with open_bytes(path) as stream:
            if not bgzf.ends_at(stream, shown(path), index.last_offset):
                return None
        for (contig, low, high, _, _), text in probe(path, index):
            fields = text[:4096].split(None, column + 1)
            start = int(fields[column].partition(b",")[0])
            if fields[0].decode() != index.names[contig] or not low <= start <= high:
                return None
    except (InputError, IndexError, ValueError):
        return None
    return index


def probe(path: UPath, index: BinningIndex) -> Iterator[tuple[np.ndarray, bytes]]:
    """A few evenly spaced chunks, each with its first whole lines."""
    order = np.argsort(index.chunks[:, 3])
    with open_bytes(path) as stream:
        for chunk in index.chunks[order[np.unique(np.linspace(0, len(order) - 1, _PROBES).astype(int))]]:
            text = b""
            for data in bgzf.inflate_range(stream, shown(path), *chunk[3:].tolist(), batch_bytes=2**16):
                text += data
                if b"\n" in data:
                    text = text[: text.rfind(b"\n") + 1]
                    break
            yield chunk, text


def ranges_around(index: BinningIndex, sites: CpGIndex, reach: int) -> np.ndarray:
    """The virtual offsets of all records within `reach` bases of a site."""
    assert sites.positions is not None
    found = [np.zeros((0, 2), np.int64)]
    for number, name in enumerate(index.names):
        if (contig := sites.find_contig(name)) >= 0:
            positions = sites.positions[sites.bounds[contig] : sites.bounds[contig + 1]].astype(np.int64)
            if len(positions):
                opens = np.append(True, np.diff(positions) > 2 * reach)
                starts, ends = positions[opens] - reach, positions[np.roll(opens, -1)] + reach
                found.append(index.ranges(starts, ends, number))
    ranges = np.concatenate(found)
    return ranges[np.argsort(ranges[:, 0])]


def read_ranges(path: UPath, ranges: np.ndarray) -> Iterator[bytes]:
    with open_bytes(path) as stream:
        yield from bgzf.inflate_ranges(stream, shown(path), ranges.tolist())
