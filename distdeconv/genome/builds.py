"""Refuse input from another genome build, wherever contig lengths or CpG numbers reveal it."""

from collections.abc import Iterable, Mapping

from distdeconv.errors import InputError
from distdeconv.genome.index import Contig, CpGIndex, contig_key, is_chromosome

_BUILD_BY_CHR1_LENGTH = {
    247_249_719: "hg18",
    249_250_621: "hg19",
    248_956_422: "hg38",
    248_387_328: "T2T-CHM13",
    197_195_432: "mm9",
    195_471_971: "mm10",
    195_154_279: "mm39",
}


def build_name(contigs: Iterable[Contig]) -> str | None:
    lengths = (contig.length for contig in contigs if contig_key(contig.name) == "1")
    return _BUILD_BY_CHR1_LENGTH.get(next(lengths, 0))


def wrong_build(source: str, evidence: str, contigs: Iterable[Contig], sites: CpGIndex) -> InputError:
    theirs, ours = (f" ({name})" if (name := build_name(each)) else "" for each in (contigs, sites.contigs))
    return InputError(
        f"{source}{theirs} is from a different genome build than {sites.origin}{ours}: {evidence}. "
        "Use files made with one genome."
    )


def check_lengths(source: str, lengths: Mapping[str, int], sites: CpGIndex) -> None:
    """`lengths` are the contigs in the header of the file `source`."""
    theirs = [Contig(name, length) for name, length in lengths.items()]
    for contig in theirs:
        at = sites.find_contig(contig.name)
        if at >= 0 and sites.contigs[at].length not in (0, contig.length):
            evidence = f"{contig.name} has {contig.length:,} bases, not {sites.contigs[at].length:,}"
            raise wrong_build(source, evidence, theirs, sites)


def check_numbers(source: str, seen: Iterable[Contig], sites: CpGIndex) -> None:
    """`seen` are the ranges of CpG numbers that the file `source` uses on each contig."""
    seen = list(seen)
    numbered = [contig for contig in sites.contigs if contig.end_number > contig.first_number]
    for contig in seen:
        at = sites.find_contig(contig.name)
        own = sites.contigs[at] if at >= 0 else None
        used = f"it has CpGs {contig.first_number:,} to {contig.end_number - 1:,} on {contig.name}"
        if sites.complete and own:
            if contig.first_number < own.first_number or contig.end_number > own.end_number:
                evidence = f"{used}, which runs from {own.first_number:,} to {own.end_number - 1:,}"
                raise wrong_build(source, evidence, seen, sites)
            continue
        for other in numbered:
            overlaps = contig.first_number < other.end_number and other.first_number < contig.end_number
            if overlaps and other is not own:
                raise wrong_build(source, f"{used}, where such numbers lie on {other.name}", seen, sites)


def merge_ranges(contigs: Iterable[Contig]) -> tuple[Contig, ...]:
    """One range per contig that spans all of those given, in order of number."""
    merged: dict[str, Contig] = {}
    for contig in contigs:
        known = merged.setdefault(contig_key(contig.name), contig)
        merged[contig_key(contig.name)] = known._replace(
            first_number=min(known.first_number, contig.first_number),
            end_number=max(known.end_number, contig.end_number),
        )
    return tuple(sorted(merged.values(), key=lambda contig: contig.first_number))


def no_shared_contig(source: str, names: list[str], sites: CpGIndex) -> InputError:
    ours = [contig.name for contig in sites.contigs]
    theirs, known = (", ".join(each[:3]) + ", ..." * (len(each) > 3) for each in (names, ours))
    return InputError(
        f"{source} has no contig in common with {sites.origin}: it has {theirs}, not {known}. "
        "Use files made with one genome."
    )


def check_total(source: str, n_cpgs: int, sites: CpGIndex) -> None:
    """The file `source` has a row for each of `n_cpgs` CpGs, and nothing else to tell its genome by."""
    needed = max((contig.end_number - 1 for contig in sites.contigs), default=0)
    # wgbstools numbers only the chromosomes; other contigs come after them.
    chromosomes = [contig.end_number - 1 for contig in sites.contigs if is_chromosome(contig.name)]
    if n_cpgs not in (needed, max(chromosomes, default=0)) if sites.complete else n_cpgs < needed:
        raise wrong_build(source, f"it has {n_cpgs:,} CpGs, not {needed:,}", (), sites)
