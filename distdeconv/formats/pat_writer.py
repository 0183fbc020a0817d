"""Writes PAT as wgbstools does: sorted, equal reads on one line, in BGZF, with a CSI index."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
from upath import UPath

from distdeconv.accelerate import inline, kernel
from distdeconv.fragments import UNOBSERVED, Fragments
from distdeconv.genome.index import Contig
from distdeconv.io import bgzf
from distdeconv.limits import MAX_READ_COUNT
from distdeconv.paths import replacing

_BIN_SHIFT, _LEVELS = 12, 7  # `tabix -m12`, and enough levels for any CpG number
_FIRST_LEAF = (8**_LEVELS - 1) // 7
_STATISTICS_BIN = (8 ** (_LEVELS + 1) - 1) // 7 + 1

_SYMBOL = np.frombuffer(b"TC.", np.uint8)
_KEY_CALLS = 31  # as many as a sort key holds, at two bits each
_LINE_BYTES = 24  # two numbers, three tabs and a newline
_TAB, _NEWLINE, _ZERO = 9, 10, 48


def write_pat(path: UPath, batches: Iterable[Fragments], contigs: Sequence[Contig]) -> int:
    """Writes `path` and its `.csi`, and returns the number of molecules written.

    Site 0 is CpG number 1, and the number ranges of `contigs` name the reads. A batch may be in any order and
    overlap the one before, but none of its reads may start before all of that batch's. Unobserved ends are
    trimmed, and reads with no call are left out.
    """
    named = sorted((c for c in contigs if c.end_number > c.first_number), key=lambda c: c.first_number)
    index_path = path.with_name(path.name + ".csi")
    with replacing(path) as stream:
        writer = _Writer(stream, named)
        for reads in _disjoint(batches):
            writer.add(reads)
        index = writer.finish()
        index_path.unlink(missing_ok=True)
    with replacing(index_path) as stream:
        stream.write(b"".join([*bgzf.deflate_blocks(index), bgzf.EOF_BLOCK]))
    return writer.molecules


def _disjoint(batches: Iterable[Fragments]) -> Iterator[Fragments]:
    """Trimmed reads in batches, each of which starts wholly after the one before."""
    held, floor = Fragments.concatenate([]), 0
    for batch in batches:
        if not batch.n_rows:
            continue
        if (lowest := int(batch.first.min())) < floor:
            raise ValueError(f"a read at CpG {lowest + 1} comes after those up to {floor} were written")
        floor, batch = lowest, _trimmed(batch)
        ready = held.first < floor
        yield held.take(ready)
        held = batch if ready.all() else Fragments.concatenate([held.take(~ready), batch])
    yield held


def _trimmed(reads: Fragments) -> Fragments:
    first, count, offsets = np.empty_like(reads.first), np.empty_like(reads.count), reads.offsets.copy()
    calls = np.empty_like(reads.calls)
    kept = _trim(*reads, first, offsets, calls, count)
    return Fragments(first[:kept], offsets[: kept + 1], calls[: offsets[kept]], count[:kept])


class _Writer:
    def __init__(self, stream: IO[bytes], contigs: list[Contig]) -> None:
        self.stream, self.contigs = stream, contigs
        self.molecules = self.text_bytes = 0
        self.pending = b""  # blocks are kept full, so that a text offset gives its block by division
        self.block_starts = [0]
        self.bins: dict[str, dict[int, list[int]]] = {}  # text offsets (start, stop) by contig and leaf
        self.lines: dict[str, int] = {}

    def add(self, reads: Fragments) -> None:
        reads = reads.sorted()
        ranges = np.array([(c.first_number, c.end_number) for c in self.contigs], np.int64).reshape(-1, 2)
        rows = np.searchsorted(reads.first, ranges - 1)
        if np.diff(rows).sum() != reads.n_rows:
            raise ValueError("a read starts outside the CpG numbers of every contig")
        for at in np.flatnonzero(np.diff(rows)):
            self._add_lines(self.contigs[at].name, reads.between(*rows[at]))
        self.molecules += int(reads.count.sum())

    def _add_lines(self, contig: str, reads: Fragments) -> None:
        name = np.frombuffer(contig.encode(), np.uint8)
        order, spare, keys, ends = (np.empty(reads.n_rows, np.int64) for _ in range(4))
        text = np.empty(reads.n_rows * (len(name) + _LINE_BYTES) + len(reads.calls), np.uint8)
        _sort_patterns(reads.first, reads.offsets, reads.calls, keys, order, spare)
        n_lines = _format_lines(*reads, keys, order, name, text, ends)
        leaves = reads.first >> _BIN_SHIFT
        before, bins = self.text_bytes, self.bins.setdefault(contig, {})
        for last in np.flatnonzero(np.diff(leaves, append=-1)):
            span = bins.setdefault(int(leaves[last]), [self.text_bytes, 0])
            span[1] = self.text_bytes = before + int(ends[last])
        self.lines[contig] = self.lines.get(contig, 0) + n_lines
        data = self.pending + text[: ends[-1]].data
        full = len(data) - len(data) % bgzf.BLOCK_TEXT_BYTES
        self._compress(data[:full])
        self.pending = data[full:]

    def _compress(self, text: bytes) -> None:
        for block in bgzf.deflate_blocks(text):
            self.stream.write(block)
            self.block_starts.append(self.block_starts[-1] + len(block))

    def _virtual(self, offset: int) -> int:
        block, inside = (-1, 0) if offset == self.text_bytes else divmod(offset, bgzf.BLOCK_TEXT_BYTES)
        return self.block_starts[block] * bgzf.MAX_BLOCK_BYTES + inside

    def finish(self) -> bytes:
        """Ends the file, and returns its index. A read is indexed by its start alone, so in a leaf bin."""
        self._compress(self.pending)
        self.stream.write(bgzf.EOF_BLOCK)
        names = b"".join(name.encode() + b"\0" for name in self.bins)
        columns = struct.pack("<7i", 0, 1, 2, 2, ord("#"), 0, len(names)) + names
        parts = [b"CSI\1", struct.pack("<3i", _BIN_SHIFT, _LEVELS, len(columns)), columns]
        parts.append(struct.pack("<i", len(self.bins)))
        for name, leaves in self.bins.items():
            spans = [(leaf, *map(self._virtual, span)) for leaf, span in leaves.items()]
            parts.append(struct.pack("<i", len(spans) + 1))
            parts += [struct.pack("<IQi2Q", _FIRST_LEAF + leaf, a, 1, a, b) for leaf, a, b in spans]
            statistics = spans[0][1], spans[-1][2], self.lines[name], 0
            parts.append(struct.pack("<IQi4Q", _STATISTICS_BIN, 0, 2, *statistics))
        return b"".join([*parts, struct.pack("<Q", 0)])


@kernel
def _trim(
    first: np.ndarray,
    offsets: np.ndarray,
    calls: np.ndarray,
    count: np.ndarray,
    out_first: np.ndarray,
    out_offsets: np.ndarray,
    out_calls: np.ndarray,
    out_count: np.ndarray,
) -> int:
    kept = n_calls = 0
    for row in range(len(first)):
        begin, end = offsets[row], offsets[row + 1]
        while begin < end and calls[begin] == UNOBSERVED:
            begin += 1
        while begin < end and calls[end - 1] == UNOBSERVED:
            end -= 1
        if begin < end and count[row] > 0:
            for at in range(begin, end):
                out_calls[n_calls] = calls[at]
                n_calls += 1
            out_first[kept], out_count[kept] = first[row] + begin - offsets[row], count[row]
            kept += 1
            out_offsets[kept] = n_calls
    return kept


@inline
def _compare(offsets: np.ndarray, calls: np.ndarray, keys: np.ndarray, a: int, b: int) -> int:
    """Negative, zero or positive as the pattern of row `a` sorts before, with or after that of row `b`."""
    if keys[a] != keys[b]:
        return keys[a] - keys[b]
    length_a, length_b = offsets[a + 1] - offsets[a], offsets[b + 1] - offsets[b]
    for at in range(_KEY_CALLS, min(length_a, length_b)):
        if calls[offsets[a] + at] != calls[offsets[b] + at]:
            return 1 if calls[offsets[a] + at] < calls[offsets[b] + at] else -1
    return length_a - length_b


@kernel
def _sort_patterns(
    first: np.ndarray,
    offsets: np.ndarray,
    calls: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    spare: np.ndarray,
) -> None:
    """A merge sort within each run of rows with the same start. In bytes, '.' < 'C' < 'T'."""
    for row in range(len(first)):
        key, length = 0, min(offsets[row + 1] - offsets[row], _KEY_CALLS)
        for at in range(offsets[row], offsets[row] + length):
            key = 4 * key + 3 - calls[at]
        keys[row], order[row] = key << 2 * (_KEY_CALLS - length), row
    start = 0
    while start < len(first):
        stop, width = start + 1, 1
        while stop < len(first) and first[stop] == first[start]:
            stop += 1
        while width < stop - start:
            low = start
            while low + width < stop:
                left, right, high = low, low + width, min(low + 2 * width, stop)
                for at in range(low, right):
                    spare[at] = order[at]
                while left < low + width:
                    at = left + right - low - width
                    if right < high and _compare(offsets, calls, keys, order[right], spare[left]) < 0:
                        order[at] = order[right]
                        right += 1
                    else:
                        order[at] = spare[left]
                        left += 1
                low = high
            width *= 2
        start = stop


@inline
def _put_number(text: np.ndarray, at: int, number: int) -> int:
    end, power = at + 1, 10
    while power <= number:
        end, power = end + 1, power * 10
    rest = np.uint64(number)
    for place in range(end - 1, at - 1, -1):
        text[place] = np.uint64(_ZERO) + rest % np.uint64(10)
        rest //= np.uint64(10)
    return end


@kernel
def _format_lines(
    first: np.ndarray,
    offsets: np.ndarray,
    calls: np.ndarray,
    count: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    name: np.ndarray,
    text: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Returns the number of lines. `ends[i]` is where the text ends after the last row of a line."""
    at = n_lines = copies = 0
    for place in range(len(order)):
        row, following = order[place], order[min(place + 1, len(order) - 1)]
        copies += count[row]
        if (
            row != following
            and first[row] == first[following]
            and _compare(offsets, calls, keys, row, following) == 0
            and copies + count[following] <= MAX_READ_COUNT
        ):
            continue
        for letter in name:
            text[at] = letter
            at += 1
        text[at] = _TAB
        at = _put_number(text, at + 1, first[row] + 1)
        text[at] = _TAB
        for call in range(offsets[row], offsets[row + 1]):
            at += 1
            text[at] = _SYMBOL[calls[call]]
        text[at + 1] = _TAB
        at = _put_number(text, at + 2, copies)
        text[at] = _NEWLINE
        at += 1
        ends[place], n_lines, copies = at, n_lines + 1, 0
    return n_lines
