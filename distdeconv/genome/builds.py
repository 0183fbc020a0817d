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

# In thousands, the CpG number near which each autosome ends: between the markers of the Loyfer atlases.
_AUTOSOME_ENDS = {
    "hg19": "2285 4449 6072 7546 9053 10528 12097 13406 14633 15985 17275 18552 19355 20215 21089 22186 "
    "23342 24019 25077 25794 26175 26753",
    "hg38": "2375 4568 6241 7745 9270 10820 12440 13800 15036 16425 17760 19090 19940 20836 21705 22873 "
    "24128 24900 25968 26752 27240 27850",
}
_ENDS = {build: [0, *(1000 * int(end) for end in ends.split())] for build, ends in _AUTOSOME_ENDS.items()}
_END_TOLERANCE = 60_000
# CpGs on the chromosomes. Releases differ in their mitochondrion, and hg38's in what they mask.
_TOTALS = {"hg19": range(28_217_000, 28_218_000), "hg38": range(29_100_000, 29_410_000)}


def build_name(contigs: Iterable[Contig]) -> str | None:
    """By the length of chromosome 1, or else by CpG numbers, if those fit one build only."""
    by_key = {contig_key(contig.name): contig for contig in contigs}
    if "1" in by_key and by_key["1"].length:
        return _BUILD_BY_CHR1_LENGTH.get(by_key["1"].length)
    fitting = []
    for build, ends in _ENDS.items():
        autosomes = ((by_key.get(str(at)), ends[at - 1], ends[at]) for at in range(1, len(ends)))
        if all(
            low - _END_TOLERANCE <= own.first_number and own.end_number <= high + _END_TOLERANCE
            for own, low, high in autosomes
            if own and own.end_number
        ):
            fitting.append(build)
    return fitting[0] if len(fitting) == 1 else None


def wrong_build(source: str, evidence: str, contigs: Iterable[Contig], sites: CpGIndex) -> InputError:
    return _different(source, build_name(contigs), evidence, sites)


def _different(source: str, build: str | None, evidence: str, sites: CpGIndex) -> InputError:
    theirs, ours = (f" ({name})" if name else "" for name in (build, build_name(sites.contigs)))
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
    if not sites.complete and len({build_name(seen), build_name(sites.contigs)} - {None}) > 1:
        raise wrong_build(source, "its chromosomes hold other CpG numbers", seen, sites)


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
    theirs = next((build for build, totals in _TOTALS.items() if n_cpgs in totals), None)
    most = needed
    if sites.complete:
        fits, expected = n_cpgs in (needed, max(chromosomes, default=0)), f"not {needed:,}"
    elif (ours := build_name(sites.contigs)) in _TOTALS:
        most = _TOTALS[ours].stop
        fits, expected = theirs == ours, f"not about {most / 1e6:.1f} million"
    else:
        fits, expected = n_cpgs >= needed, f"not {needed:,} or more"
    if not fits:
        doubt = "" if theirs or n_cpgs > most else " (or else it is truncated)"
        raise _different(source, theirs, f"it has {n_cpgs:,} CpGs, {expected}{doubt}", sites)
