"""Small genomes without sequence, and parts of them as an atlas would hold."""

from dataclasses import replace

import numpy as np

from distdeconv.genome.index import Contig, CpGIndex, LeadIn
from tests.reads import random_rows


def made_up_genome(seed=0, sizes=(400, 300)):
    rng, bounds = np.random.default_rng(seed), np.cumsum([0, *sizes])
    positions = [10 + np.cumsum(rng.choice([2, 3, 7, 19, 40, 71], size)) for size in sizes]
    contigs = tuple(
        Contig(f"chr{at + 1}", int(own[-1]) + 50, int(bounds[at]) + 1, int(bounds[at + 1]) + 1)
        for at, own in enumerate(positions)
    )
    positions = np.concatenate(positions).astype(np.int32)
    return CpGIndex(contigs, bounds, positions, range(1, len(positions) + 1), True, origin=f"genome {seed}")


def rows_on(genome, n_rows, seed=0, longest=10, gaps=True):
    """Random reads, none across two contigs."""
    rows = random_rows(np.random.default_rng(seed), n_rows, len(genome), longest)
    ends = genome.contig_of(np.array([(first, first + len(pattern) - 1) for first, pattern, _ in rows]))
    return [
        (first, pattern if gaps else pattern.replace(".", "T"), count)
        for (first, pattern, count), (one, other) in zip(rows, ends, strict=True)
        if one == other
    ]


def markers_of(genome, starts, width=6, numbered=True):
    """The sites of markers, and their places in the genome."""
    starts = np.array(starts)
    chosen = np.unique(starts[:, None] + np.arange(width))
    sites = replace(genome, bounds=np.searchsorted(chosen, genome.bounds), positions=genome.positions[chosen])
    if not numbered:
        contigs = tuple(Contig(contig.name) for contig in genome.contigs)
        return replace(sites, contigs=contigs, numbers=None, complete=False), chosen
    lead_in = LeadIn(np.searchsorted(chosen, starts), genome.lead_in_positions(starts))
    return replace(sites, numbers=chosen + 1, lead_in=lead_in), chosen


def cut_to(rows, chosen):
    """The rows as they appear on the sites `chosen`."""
    place = {site: at for at, site in enumerate(chosen.tolist())}
    cut = []
    for first, pattern, count in rows:
        kept = [(place[site], call) for site, call in enumerate(pattern, first) if site in place]
        cut += [(kept[0][0], "".join(call for _, call in kept), count)] if kept else []
    return cut
