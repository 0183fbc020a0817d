"""How a file's reads show methylation: decided from its first records, and checked against all that follow."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from distdeconv.accelerate import inline, kernel
from distdeconv.errors import InputError
from distdeconv.formats.alignments import records
from distdeconv.formats.alignments.calls import BISULFITE, CONVERTED, INVERTED, NOT_CPG, RETAINED, TAGGED
from distdeconv.formats.alignments.records import (
    ABSENT,
    BOTTOM,
    TOP,
    Layout,
    byte,
    cytosines,
    find_tags,
    flag_of,
    layout_of,
    strand_of_flag,
)

_ENOUGH_READS = 1000
_MOST_SURVEY_BYTES = 2**26
_FEWEST_CYTOSINES = 20
_FEWEST_SITES_FOR_BUILD = 20
_FEWEST_SITES_OF_A_PART = 200
_LEAST_CPG_SHARE = 0.4  # over 0.9 with the right genome; by chance, 0.1
_LEAST_CONVERTED_SHARE = 0.04  # variants and errors alone turn 1 or 2% of CpGs into TpG


class Survey(NamedTuple):
    """Counts over the first primary alignments. They need no genome, so every part of a file has the same."""

    n_reads: int
    n_with_modifications: int
    n_with_strand: int
    own_c: int  # Cs outside CpGs on the strand that the tag or the flag names
    opposite_c: int
    n_telling: int  # reads with enough such Cs to judge
    n_depleted: int  # of those, the reads in which one strand has lost them
    n_against_flag: int  # of those, the untagged reads in which it is not the strand that the flag names

    @property
    def is_directional(self) -> bool:
        return self.n_against_flag <= 0.05 * self.n_depleted

    def chemistry(self, stated: str, source: str) -> int:
        """The reads decide where they can; what the user states settles only what they leave open."""
        is_telling = self.own_c + self.opposite_c >= _FEWEST_CYTOSINES
        retained = self.own_c / max(self.opposite_c, 1)
        is_converted = is_telling and (retained < 0.35 or self.n_depleted > max(0.6 * self.n_telling, 2))
        is_unconverted = is_telling and not is_converted and retained > 0.7
        # A few long reads can be this skewed by nature, but not many, and not this far.
        has_tags = self.n_with_modifications and not (self.opposite_c > 200 and retained < 0.1)
        if stated == "tags" or (stated == "auto" and has_tags):
            if self.n_reads and not self.n_with_modifications:
                raise InputError(f"{source} has no MM tags. Leave out --chemistry.")
            return TAGGED
        if (stated == "bisulfite" and is_unconverted) or (stated == "inverted" and is_converted):
            state = "converted" if is_converted else "not converted"
            raise InputError(
                f"{source} is not {stated} data: its Cs outside CpGs are {state}. Leave out --chemistry."
            )
        if stated == "inverted" or is_unconverted:
            return INVERTED
        if stated == "bisulfite" or is_converted or (not is_telling and self.n_with_strand == self.n_reads):
            return BISULFITE
        evidence = (
            f"{1 - retained:.0%} of its Cs outside CpGs are converted"
            if is_telling
            else "it has too few reads"
        )
        raise InputError(
            f"{source}: cannot tell bisulfite or EM-seq from TAPS or 5-base, as {evidence}. Give --chemistry."
        )


def survey(batches: Iterable[bytes]) -> Survey:
    counts, n_bytes = np.zeros(len(Survey._fields), np.int64), 0
    for data in batches:
        _survey(np.frombuffer(data, np.uint8), counts)
        found, n_bytes = Survey(*counts.tolist()), n_bytes + len(data)
        if (
            found.n_telling >= _ENOUGH_READS
            or found.opposite_c > 50 * _ENOUGH_READS
            or n_bytes > _MOST_SURVEY_BYTES
        ):
            break
    return Survey(*counts.tolist())


class Evidence:
    """What the reads show where the genome has its CpGs."""

    def __init__(self) -> None:
        self.latest = np.zeros(2**12, np.uint8)
        self._totals = np.zeros(5, np.int64)

    def collect(self) -> None:
        self._totals += np.bincount(self.latest, minlength=5)
        self._totals[0] = self.latest[:] = 0

    def against_build(self) -> str | None:
        n_sites = self._totals.sum()
        if (
            n_sites < _FEWEST_SITES_FOR_BUILD
            or (share := 1 - self._totals[NOT_CPG] / n_sites) >= _LEAST_CPG_SHARE
        ):
            return None
        return f"its reads have a CpG at only {share:.0%} of the places where they should"

    def check_converted(self, source: str, is_whole: bool) -> None:
        """Plain DNA looks like inverted chemistry, and would read as wholly unmethylated."""
        converted, n_sites = self._totals[CONVERTED], self._totals[[CONVERTED, RETAINED]].sum()
        if (
            n_sites >= (1 if is_whole else _FEWEST_SITES_OF_A_PART)
            and converted < _LEAST_CONVERTED_SHARE * n_sites
        ):
            raise InputError(
                f"{source} shows no methylation: its Cs are not converted, in CpGs or outside them, and it has no "
                "MM tags. If the aligner dropped the tags, align again; for unmethylated DNA in TAPS or 5-base, "
                "give --chemistry inverted."
            )


@inline
def _is_telomere(data: np.ndarray, layout: Layout) -> bool:
    """Sorted files open with TTAGGG repeats, which have Cs on one strand alone, as if converted."""
    n_repeated = 0
    for at in range(layout.sequence + 3, layout.qualities):
        n_repeated += byte(data, at) == byte(data, at - 3)
    return 4 * n_repeated > 1.4 * layout.length


@kernel
def _survey(data: np.ndarray, counts: np.ndarray) -> None:
    at = 0
    while at < len(data):
        layout, flag = layout_of(data, at), flag_of(data, at)
        at = layout.end
        if flag & (records.UNMAPPED | records.SECONDARY | records.SUPPLEMENTARY) or layout.tags > layout.end:
            continue
        tags = find_tags(data, layout)
        has_strand = tags.strand in (TOP, BOTTOM)
        own, opposite = (0, 0) if _is_telomere(data, layout) else cytosines(data, layout)
        if (tags.strand if has_strand else strand_of_flag(flag)) == BOTTOM:
            own, opposite = opposite, own
        is_telling = max(own, opposite) >= 5
        is_depleted = is_telling and 5 * min(own, opposite) <= max(own, opposite)
        counts[0] += 1
        counts[1] += tags.mm != ABSENT
        counts[2] += has_strand
        counts[3] += own
        counts[4] += opposite
        counts[5] += is_telling
        counts[6] += is_depleted
        counts[7] += is_depleted and own > opposite and not has_strand
