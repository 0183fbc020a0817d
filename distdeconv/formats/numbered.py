"""Steps shared by the formats that name CpGs by their genome-wide number."""

from distdeconv.errors import InputError
from distdeconv.formats.query import Query, Tally
from distdeconv.fragments import Fragments
from distdeconv.genome.index import CpGIndex


def needs_numbers(source: str, sites: CpGIndex) -> InputError:
    return InputError(
        f"{source} names CpGs by number, and {sites.origin} by position only. "
        "Give a FASTA or wgbstools' CpG.bed.gz as --genome."
    )


def on_query(reads: Fragments, query: Query, tally: Tally) -> Fragments:
    """Tallies reads whose `first` is a CpG number, and puts them on the query's sites."""
    numbers = query.sites.numbers
    assert numbers is not None
    if not isinstance(numbers, range):
        tally.seen += int(reads.count.sum())
        return reads.on_sites(numbers)
    reads = reads.shifted(-numbers.start)
    start, stop = query.span or (0, len(numbers))
    own = (reads.first >= start) & ((reads.first < stop) | (stop == len(numbers)))
    tally.seen += int(reads.count.sum(where=own))
    inside = (reads.first >= 0) & (reads.end <= len(numbers))
    tally.dropped["unknown_contig"] += int(reads.count[own & ~inside].sum())
    return reads.take(inside)
