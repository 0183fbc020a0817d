"""A BAM header, and where its contigs lie among the sites that are asked for."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from distdeconv.errors import InputError
from distdeconv.formats.alignments.calls import OWN_START, OWN_STOP, SITE_START, SITE_STOP
from distdeconv.formats.alignments.records import MAX_MATE_DISTANCE, UNPLACED
from distdeconv.formats.query import Query
from distdeconv.genome.builds import build_name, check_lengths, no_shared_contig
from distdeconv.genome.index import CpGIndex, contig_key, is_autosome

MAX_HEADER_BYTES = 2**28
_BEYOND = 2**31  # no position is this far from 0
_LARGEST_PART = 0.9  # builds differ by less, so a contig cut this short is a part and not another build


@dataclass(frozen=True)
class Header:
    names: list[str]
    lengths: list[int]
    is_sorted: bool
    n_bytes: int


def split_header(batches: Iterator[bytes], source: str) -> tuple[Header, Iterator[bytes]]:
    """The header of an inflated BAM, and the batches that follow it."""
    data, at = bytearray(), 0

    def take(size: int) -> bytearray:
        nonlocal at
        if at + size > MAX_HEADER_BYTES:
            raise InputError(f"{source}: the header is damaged, or above {MAX_HEADER_BYTES:,} bytes.")
        while len(data) < at + size:
            if (batch := next(batches, None)) is None:
                raise InputError(f"{source} is truncated: it ends inside its header. Copy it again.")
            data.extend(batch)
        at += size
        return data[at - size : at]

    def number() -> int:
        return int(struct.unpack("<I", take(4))[0])

    if take(4) != b"BAM\1":
        raise InputError(f"{source} is not a BAM file.")
    is_sorted = bool(re.match(rb"@HD[^\n]*\tSO:coordinate", take(number())))
    contigs = [(take(number()).rstrip(b"\0").decode(errors="replace"), number()) for _ in range(number())]
    if not contigs:
        raise InputError(f"{source} names no contig in its header. Align the reads first.")
    header = Header([name for name, _ in contigs], [length for _, length in contigs], is_sorted, at)
    return header, chain([bytes(data[at:])], batches)


def contig_table(header: Header, query: Query, source: str) -> np.ndarray:
    """A row for each contig of the header, and one for no contig, with the columns that `calls` names."""
    sites = query.sites
    start, stop = query.span or (0, len(sites))
    # Records that lie nowhere among the sites are counted by the last part.
    table = np.zeros((len(header.names) + 1, 6), np.int64)
    table[:, OWN_START], table[:, OWN_STOP] = -_BEYOND, _BEYOND if stop >= len(sites) else -_BEYOND
    for row, (at, known_bases) in _match(header, sites, source).items():
        own_start = _edge(sites, at, start)
        own_stop = _BEYOND if stop >= len(sites) else _edge(sites, at, stop)
        table[row] = (
            *sites.bounds[at : at + 2],
            known_bases,
            own_start,
            own_stop,
            is_autosome(header.names[row]),
        )
    return table


def wanted_places(table: np.ndarray, query: Query) -> np.ndarray | None:
    """Ascending (start, stop) places that every wanted record overlaps, or None if all are wanted."""
    sites = query.sites
    assert sites.positions is not None
    if query.is_at_markers:
        rows = np.flatnonzero(table[:, SITE_STOP] > table[:, SITE_START])
        places = [(row << 32) + sites.positions[slice(*table[row, :2])].astype(np.int64) for row in rows]
        return np.concatenate([np.zeros(0, np.int64), *places])[:, None] + np.array([0, 2])  # type: ignore[no-any-return]
    if query.span in (None, (0, len(sites))):
        return None
    rows = np.flatnonzero(table[:-1, OWN_START] < table[:-1, OWN_STOP])
    padded = table[rows, OWN_START : OWN_STOP + 1] + np.array([-2, 2]) * MAX_MATE_DISTANCE
    places = (rows[:, None] << 32) + np.clip(padded, 0, _BEYOND)
    return np.vstack([places, [UNPLACED, UNPLACED + 1]]) if table[-1, OWN_STOP] > 0 else places


def _match(header: Header, sites: CpGIndex, source: str) -> dict[int, tuple[int, int]]:
    """For each contig that the sites know: its place among theirs, and the bases of it that they cover."""
    places = {row: at for row, name in enumerate(header.names) if (at := sites.find_contig(name)) >= 0}
    if not places:
        raise no_shared_contig(source, header.names, sites)
    matched, compared = {}, {}
    may_be_partial = build_name(sites.contigs) is None
    for row, at in places.items():
        name, theirs, ours = header.names[row], header.lengths[row], sites.contigs[at].length
        if may_be_partial and 0 < ours <= _LARGEST_PART * theirs:
            matched[row] = at, ours
        elif ours in (0, theirs) or contig_key(name) != "M" or len(places) == 1:
            # hg19 and GRCh37 are one build with two mitochondrial sequences; those reads are passed over.
            matched[row], compared[name] = (at, _BEYOND), theirs
    check_lengths(source, compared, sites)
    return matched


def _edge(sites: CpGIndex, contig: int, site: int) -> int:
    """The position on the contig from which a record can touch nothing before `site`."""
    assert sites.positions is not None
    if site <= sites.bounds[contig]:
        return -_BEYOND
    return int(sites.positions[site - 1]) + 2 if site <= sites.bounds[contig + 1] else _BEYOND
