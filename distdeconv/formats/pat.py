"""wgbstools PAT: contig, number of the first CpG, one symbol per CpG, and a count of such reads."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

import numpy as np
from upath import UPath

from distdeconv.accelerate import kernel
from distdeconv.errors import InputError
from distdeconv.formats import bgzf
from distdeconv.formats.binning import BinningIndex, find_index
from distdeconv.formats.query import Query, Tally
from distdeconv.formats.scanning import (
    HASH,
    NEWLINE,
    SPACE,
    field_end,
    next_line,
    same_field,
    skip_blanks,
    whole_number,
)
from distdeconv.formats.streams import bad_line, inflated, whole_lines
from distdeconv.fragments import METHYLATED, UNMETHYLATED, UNOBSERVED, Fragments
from distdeconv.genome.builds import check_numbers, merge_ranges
from distdeconv.genome.index import Contig
from distdeconv.limits import MAX_CPG_NUMBER, MAX_READ_COUNT, MAX_READ_CPGS
from distdeconv.paths import open_bytes, shown

# The index knows only where reads start. Short reads are sought this many CpGs before a marker.
_SHORT_LOOKBACK = 1024
_LONGEST_SHORT_READ = _SHORT_LOOKBACK // 4
_SMALL_FILE_BYTES = 2**21  # read whole in a tenth of a second

_BAD_SYMBOL = 255
_CALL_OF_SYMBOL = np.full(256, _BAD_SYMBOL, np.uint8)
_CALL_OF_SYMBOL[list(b"CHch")] = METHYLATED
_CALL_OF_SYMBOL[list(b"Tt")] = UNMETHYLATED
_CALL_OF_SYMBOL[ord(".")] = UNOBSERVED

_PROBLEMS = (
    "",
    f"the second column must be a CpG number from 1 to {MAX_CPG_NUMBER:,}",
    "the third column must be a pattern of C, T, H and '.'",
    f"the pattern is longer than the limit of {MAX_READ_CPGS:,} CpGs",
    f"the fourth column must be a count of reads from 0 to {MAX_READ_COUNT:,}; is the file truncated?",
)


def extent(path: UPath) -> range | None:
    """The CpG numbers in which reads may start, if a sound index lets the file be read in parts."""
    index = _sound_index(path)
    return None if index is None else range(index.chunks[:, 1].min() + 1, index.chunks[:, 2].max() + 1)


def read(path: UPath, query: Query, tally: Tally) -> Iterator[Fragments]:
    numbers = query.sites.numbers
    if numbers is None:
        raise InputError(
            f"{shown(path)} names CpGs by number, and {query.sites.origin} by position only. Give --genome."
        )
    for reads, contigs in _parse(_relevant_text(path, query), path):
        check_numbers(shown(path), contigs, query.sites)
        tally.contigs = merge_ranges((*tally.contigs, *contigs))
        if not isinstance(numbers, range):
            tally.seen += int(reads.count.sum())
            yield reads.on_sites(numbers)
            continue
        reads = reads.shifted(-numbers.start)
        start, stop = query.span or (0, len(numbers))
        own = (reads.first >= start) & ((reads.first < stop) | (stop == len(numbers)))
        inside = (reads.first >= 0) & (reads.end <= len(numbers))
        tally.seen += int(reads.count[own].sum())
        tally.dropped["unknown_contig"] += int(reads.count[own & ~inside].sum())
        yield reads.take(inside)


def _relevant_text(path: UPath, query: Query) -> Iterator[bytes]:
    numbers = query.sites.numbers
    assert numbers is not None
    is_whole = isinstance(numbers, range) and query.span in (None, (0, len(numbers)))
    with open_bytes(path) as stream:
        is_small = stream.seek(0, 2) < _SMALL_FILE_BYTES and query.span is None
        index = None if is_whole or is_small else _sound_index(path)
        if index is None:
            yield from inflated(path)
            return
        if isinstance(numbers, range):
            start, stop = query.span or (0, len(numbers))
            end = MAX_CPG_NUMBER if stop == len(numbers) else numbers.start + stop
            ranges = index.ranges(np.array([numbers.start + start - MAX_READ_CPGS - 1]), np.array([end]))
        else:
            ranges = index.ranges(numbers - 1 - _lookback(stream, path, index), numbers)
        yield from bgzf.inflate_ranges(stream, shown(path), ranges)


def _lookback(stream: IO[bytes], path: UPath, index: BinningIndex) -> int:
    """Looks at the reads in places all over the file to tell a long-read library from a short-read one."""
    longest = max(
        (reads.lengths.max(initial=0) for _, reads, _ in _probe(stream, path, index)), default=MAX_READ_CPGS
    )
    return _SHORT_LOOKBACK if longest <= _LONGEST_SHORT_READ else MAX_READ_CPGS


def _sound_index(path: UPath) -> BinningIndex | None:
    """The file's index, unless it was made for other contents. Clocks cannot tell: copying resets them."""
    index = find_index(path, (".csi", ".tbi"))
    if index is None or not len(index.chunks):
        return None
    with open_bytes(path) as stream:
        try:
            if not bgzf.ends_at(stream, shown(path), index.last_offset):
                return None
            for (contig, low, high, _, _), reads, contigs in _probe(stream, path, index):
                if not contigs or contigs[0].name != index.names[contig] or not low < reads.first[0] <= high:
                    return None
        except (InputError, IndexError):
            return None
    return index


def _probe(
    stream: IO[bytes], path: UPath, index: BinningIndex
) -> Iterator[tuple[np.ndarray, Fragments, list[Contig]]]:
    """The first reads of a few evenly spaced chunks."""
    chunks = index.chunks[np.argsort(index.chunks[:, 3])]
    for chunk in chunks[np.unique(np.linspace(0, len(chunks) - 1, 8).astype(int))]:
        text = next(
            bgzf.inflate_range(stream, shown(path), chunk[3], chunk[4], batch_bytes=2**16 + MAX_READ_CPGS),
            b"",
        )
        for reads, contigs in islice(_parse([text[: text.rfind(b"\n") + 1] or b"\n"], path), 1):
            yield chunk, reads, contigs


def _parse(batches: Iterable[bytes], path: UPath) -> Iterator[tuple[Fragments, list[Contig]]]:
    """Reads whose `first` is still the CpG number, and the numbers that they use on each contig."""
    for text in whole_lines(batches, shown(path)):
        most_rows = len(text) // 8 + 1
        first, count, run_rows, run_names = (np.empty(most_rows, np.int64) for _ in range(4))
        offsets, calls = np.empty(most_rows + 1, np.int64), np.empty(len(text), np.uint8)
        n_rows, n_runs, problem, line = _parse_lines(text, first, offsets, calls, count, run_rows, run_names)
        if problem:
            raise bad_line(path, text, line, _PROBLEMS[problem])
        reads = Fragments(first[:n_rows], offsets[: n_rows + 1], calls[: offsets[n_rows]], count[:n_rows])
        lows = np.minimum.reduceat(reads.first, run_rows[:n_runs])
        highs = np.maximum.reduceat(reads.end, run_rows[:n_runs])
        contigs = (
            Contig(bytes(text[at : at + 256]).split()[0].decode(errors="replace"), 0, int(low), int(high))
            for at, low, high in zip(run_names, lows, highs, strict=False)
        )
        yield reads, list(merge_ranges(contigs))


@kernel
def _parse_lines(
    text: np.ndarray,
    first: np.ndarray,
    offsets: np.ndarray,
    calls: np.ndarray,
    count: np.ndarray,
    run_rows: np.ndarray,
    run_names: np.ndarray,
) -> tuple[int, int, int, int]:
    """Returns the rows, the runs of rows on one contig, and any problem with the start of its line."""
    at = n_rows = n_runs = n_calls = name = name_length = 0
    offsets[0] = 0
    while at < len(text):
        line = at = skip_blanks(text, at)
        if text[at] == NEWLINE or text[at] == HASH:
            at = next_line(text, at)
            continue
        if n_runs == 0 or not same_field(text, at, name, name_length):
            name, name_length = at, field_end(text, at) - at
            run_rows[n_runs], run_names[n_runs] = n_rows, at
            n_runs += 1
        number, at = whole_number(text, skip_blanks(text, at + name_length))
        if not 1 <= number <= MAX_CPG_NUMBER:
            return n_rows, n_runs, 1, line
        at = skip_blanks(text, at)
        while _CALL_OF_SYMBOL[text[at]] != _BAD_SYMBOL:
            calls[n_calls] = _CALL_OF_SYMBOL[text[at]]
            n_calls += 1
            at += 1
        if text[at] > SPACE or n_calls == offsets[n_rows]:
            return n_rows, n_runs, 2, line
        if n_calls - offsets[n_rows] > MAX_READ_CPGS:
            return n_rows, n_runs, 3, line
        copies, at = whole_number(text, skip_blanks(text, at))
        if not 0 <= copies <= MAX_READ_COUNT:
            return n_rows, n_runs, 4, line
        first[n_rows], count[n_rows], offsets[n_rows + 1] = number, copies, n_calls
        n_rows += 1
        at = next_line(text, at)
    return n_rows, n_runs, 0, 0
