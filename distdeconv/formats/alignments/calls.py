"""The kernel that turns BAM records into calls at CpGs, and accounts for every record."""

from typing import NamedTuple

import numpy as np

from distdeconv.accelerate import inline, kernel
from distdeconv.formats.alignments import records
from distdeconv.formats.alignments.modifications import STALE, call_of_score, score_bases
from distdeconv.formats.alignments.records import (
    ABSENT,
    BOTTOM,
    MAX_MATE_DISTANCE,
    TOP,
    UNDECIDED,
    UNTAGGED,
    A,
    C,
    G,
    Layout,
    N,
    T,
    base_at,
    byte,
    cytosines,
    find_tags,
    flag_of,
    int32,
    is_hard_clipped,
    key_of,
    layout_of,
    operation_at,
    place_of,
    strand_of_flag,
    uint32,
)
from distdeconv.formats.pairing import (
    BEGIN,
    FIRST,
    KEY,
    LENGTH,
    NO_MATE,
    PLACE,
    Reads,
    agreed,
)
from distdeconv.fragments import METHYLATED, UNMETHYLATED, UNOBSERVED, first_at_least
from distdeconv.limits import MAX_READ_CPGS

BISULFITE, INVERTED, TAGGED = range(3)

# What became of a record. The first reason that applies is the one counted.
FATES = (
    "used",
    *("unmapped", "secondary", "supplementary", "failed_qc", "duplicate", "improper_pair", "low_mapq"),
    *("unknown_contig", "outside_genome", "no_sequence", "no_cpg", "too_long"),
    *("unknown_strand", "no_methylation_tags", "stale_methylation_tags", "no_call"),
)
_USED, _UNMAPPED, _SECONDARY, _SUPPLEMENTARY, _FAILED_QC, _DUPLICATE, _IMPROPER_PAIR, _LOW_MAPQ = range(8)
_UNKNOWN_CONTIG, _OUTSIDE_GENOME, _NO_SEQUENCE, _NO_CPG, _TOO_LONG = range(8, 13)
_UNKNOWN_STRAND, _NO_TAGS, _STALE_TAGS, _NO_CALL = range(13, 17)
OTHER_C, OTHER_C_CONVERTED, LAST_PLACE, DISORDER = range(len(FATES), len(FATES) + 4)
N_COUNTERS = DISORDER + 1

# Columns of the table of the header's contigs. Its last row is for records that have no contig.
SITE_START, SITE_STOP, KNOWN_BASES, OWN_START, OWN_STOP, IS_AUTOSOME = range(6)

# What a read showed where the genome has a CpG.
NOT_CPG, RETAINED, CONVERTED, SOME_CPG = range(1, 5)

DONE, FULL, DAMAGED = range(3)


class Rules(NamedTuple):
    """All are whole numbers, so that the kernel has one signature."""

    chemistry: int
    is_directional: int
    is_sorted: int
    min_mapq: int
    min_base_quality: int
    keep_improper_pairs: int
    keep_duplicates: int
    least_score: int
    counts_h: int
    clip_r1_start: int
    clip_r1_end: int
    clip_r2_start: int
    clip_r2_end: int


class _Alignment(NamedTuple):
    cigar: int
    start: int
    end: int
    first_shown: int  # the reference positions that clipping leaves
    end_shown: int


@inline
def _filter(data: np.ndarray, at: int, layout: Layout, known_bases: int, rules: Rules) -> int:
    flag, start = flag_of(data, at), int32(data, at + 8)
    if flag & records.UNMAPPED or int32(data, at + 4) < 0 or start < 0 or layout.n_operations == 0:
        return _UNMAPPED
    if flag & (records.SECONDARY | records.SUPPLEMENTARY):
        return _SECONDARY if flag & records.SECONDARY else _SUPPLEMENTARY
    if flag & records.FAILED_QC:
        return _FAILED_QC
    if flag & records.DUPLICATE and not rules.keep_duplicates:
        return _DUPLICATE
    if flag & (records.PAIRED | records.PROPER) == records.PAIRED and not rules.keep_improper_pairs:
        return _IMPROPER_PAIR
    if byte(data, at + 13) < rules.min_mapq:
        return _LOW_MAPQ
    if start >= known_bases:
        return _OUTSIDE_GENOME if known_bases else _UNKNOWN_CONTIG
    return _USED if layout.length else _NO_SEQUENCE


@inline
def _align(cigar: int, start: int, span: int, flag: int, rules: Rules) -> _Alignment:
    left, right = rules.clip_r1_start, rules.clip_r1_end
    if flag & records.PAIRED and flag & records.SECOND:
        left, right = rules.clip_r2_start, rules.clip_r2_end
    if flag & records.REVERSE:
        left, right = right, left
    return _Alignment(cigar, start, start + span, start + left, start + span - right)


@inline
def _locate(
    data: np.ndarray, alignment: _Alignment, cursor: tuple[int, int, int], position: int
) -> tuple[int, tuple[int, int, int]]:
    """The place in SEQ of a reference position, or `ABSENT`. The cursor walks the CIGAR, never backwards."""
    cigar, in_read, in_reference = cursor
    if not in_reference <= position < alignment.end:
        return ABSENT, cursor
    while True:
        of_read, of_reference = operation_at(data, cigar)
        if position < in_reference + of_reference:
            return in_read + position - in_reference if of_read else ABSENT, (cigar, in_read, in_reference)
        cigar, in_read, in_reference = cigar + 4, in_read + of_read, in_reference + of_reference


@inline
def _is_clear(
    data: np.ndarray, layout: Layout, alignment: _Alignment, at: int, position: int, rules: Rules
) -> bool:
    is_shown = alignment.first_shown <= position < alignment.end_shown
    return is_shown and byte(data, layout.qualities + at) >= rules.min_base_quality


@inline
def _call_site(
    data: np.ndarray,
    layout: Layout,
    alignment: _Alignment,
    position: int,
    c_at: int,
    g_at: int,
    strand: int,
    rules: Rules,
    scratch: np.ndarray,
) -> tuple[int, int]:
    """The call, and what the read shows of the CpG. With tags, `strand` is what `score_bases` returned."""
    c = (base_at(data, layout.sequence, c_at) or C) if c_at != ABSENT else ABSENT  # 0 is `=`
    g = (base_at(data, layout.sequence, g_at) or G) if g_at != ABSENT else ABSENT
    shown = 0 if min(c, g) == ABSENT or max(c, g) == N else NOT_CPG
    if rules.chemistry == TAGGED:
        call, in_cpg = UNOBSERVED, c == C and g == G
        if c == C and _is_clear(data, layout, alignment, c_at, position, rules):
            call = call_of_score(scratch[0, c_at], C, strand, in_cpg, rules.least_score)
        if g == G and _is_clear(data, layout, alignment, g_at, position + 1, rules):
            call = agreed(call, call_of_score(scratch[0, g_at], G, strand, in_cpg, rules.least_score))
        return call, SOME_CPG if in_cpg else shown
    is_converted = (c == T) & (g == G) if strand == TOP else (c == C) & (g == A)
    if not is_converted | (c == C) & (g == G):
        return UNOBSERVED, shown
    shown = CONVERTED if is_converted else RETAINED
    if not _is_clear(data, layout, alignment, c_at if strand == TOP else g_at, position + strand, rules):
        return UNOBSERVED, shown
    return METHYLATED if is_converted == (rules.chemistry == INVERTED) else UNMETHYLATED, shown


@inline
def _strand(tagged: int, flag: int, top_c: int, bottom_c: int, rules: Rules) -> int:
    if tagged in (TOP, BOTTOM):
        return tagged
    if rules.chemistry == INVERTED or (tagged == UNTAGGED and rules.is_directional):
        return strand_of_flag(flag)
    return TOP if 2 * top_c + 1 < bottom_c else BOTTOM if 2 * bottom_c + 1 < top_c else UNDECIDED


@kernel
def call_records(
    data: np.ndarray,
    at: int,
    contigs: np.ndarray,
    positions: np.ndarray,
    rules: Rules,
    reads: Reads,
    counters: np.ndarray,
    evidence: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, int]:
    """Appends to `reads` from the whole records of `data[at:]`; returns where it stopped, and why.

    `evidence` keeps the last look at each site, modulo its size, so that depth gives a site no weight.
    """
    rows, calls, used = reads
    site = 0
    while at < len(data):
        if used[0] == len(rows) or used[1] + MAX_READ_CPGS > len(calls):
            return at, FULL
        layout, flag, place = layout_of(data, at), flag_of(data, at), place_of(data, at)
        contig, start = int32(data, at + 4), int32(data, at + 8)
        if layout.tags > layout.end or not -1 <= contig < len(contigs) - 1:
            return at, DAMAGED
        counters[DISORDER] |= place < counters[LAST_PLACE]
        counters[LAST_PLACE] = place
        is_own = contigs[contig, OWN_START] <= start < contigs[contig, OWN_STOP]
        fate = _filter(data, at, layout, contigs[contig, KNOWN_BASES], rules)
        n_sites = span = 0
        if fate == _USED:
            tags = find_tags(data, layout)
            cigar, n_operations = layout.cigar, layout.n_operations
            if tags.long_cigar != ABSENT and operation_at(data, cigar) == (layout.length, 0):
                cigar, n_operations = tags.long_cigar, uint32(data, tags.long_cigar - 4)
            n_bases = 0
            for operation in range(n_operations):
                of_read, of_reference = operation_at(data, cigar + 4 * operation)
                n_bases, span = n_bases + of_read, span + of_reference
            if not tags.is_sound or n_bases != layout.length:
                return at, DAMAGED

            low, high = contigs[contig, SITE_START], contigs[contig, SITE_STOP]
            site = low + first_at_least(positions[low:high], start - 1, min(max(site, low), high) - low)
            while (
                site + n_sites < high
                and positions[site + n_sites] < start + span
                and n_sites <= MAX_READ_CPGS
            ):
                n_sites += 1
            fate = _NO_CPG if n_sites == 0 else _TOO_LONG if n_sites > MAX_READ_CPGS else _NO_CALL

            strand = UNDECIDED
            if rules.chemistry != TAGGED:
                top_c, bottom_c = cytosines(data, layout) if rules.chemistry == BISULFITE else (0, 0)
                strand = _strand(tags.strand, flag, top_c, bottom_c, rules)
                if strand == UNDECIDED:
                    fate = _UNKNOWN_STRAND if fate == _NO_CALL else fate
                elif is_own:
                    counters[OTHER_C] += bottom_c if strand == TOP else top_c
                    counters[OTHER_C_CONVERTED] += bottom_c - top_c if strand == TOP else top_c - bottom_c
            elif fate == _NO_CALL:
                if tags.mm == ABSENT:
                    strand = 0
                elif tags.mn != layout.length and (
                    tags.mn != ABSENT or is_hard_clipped(data, cigar, n_operations)
                ):
                    strand = STALE
                else:
                    strand = score_bases(
                        data, layout, tags, flag & records.REVERSE != 0, rules.counts_h != 0, scratch
                    )
                fate = _STALE_TAGS if strand == STALE else _NO_TAGS if strand == 0 else fate

            alignment, cursor = _align(cigar, start, span, flag, rules), (cigar, 0, start)
            for step in range(n_sites if fate == _NO_CALL else 0):
                position = np.int64(positions[site + step])
                c_at, cursor = _locate(data, alignment, cursor, position)
                g_at, cursor = _locate(data, alignment, cursor, position + 1)
                call, shown = _call_site(
                    data, layout, alignment, position, c_at, g_at, strand, rules, scratch
                )
                calls[used[1] + step] = call
                fate = fate if call == UNOBSERVED else _USED
                if shown:
                    is_telling = shown == NOT_CPG or contigs[contig, IS_AUTOSOME]
                    evidence[site + step & len(evidence) - 1] = shown if is_telling else SOME_CPG

        counters[fate] += is_own
        has_mate = flag & (records.PAIRED | records.SECONDARY | records.SUPPLEMENTARY) == records.PAIRED
        # In no order, only an empty row can tell a read that its mate has passed.
        if fate == _USED or (has_mate and not rules.is_sorted):
            row, is_second = used[0], flag & records.SECOND != 0
            rows[row, KEY] = (
                key_of(data, at, is_second) if has_mate and span <= MAX_MATE_DISTANCE else NO_MATE
            )
            rows[row, PLACE], rows[row, FIRST], rows[row, BEGIN] = place, site, used[1]
            rows[row, LENGTH] = n_sites if fate == _USED else 0
            used[0], used[1] = row + 1, used[1] + rows[row, LENGTH]
        at = layout.end
    return at, DONE
