"""Tissue-informative markers (Caggiano et al. 2021): the CpGs furthest from the median over cell types."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from distdeconv.reference.tallies import region_counts
from distdeconv.selection.candidates import Part
from distdeconv.selection.pooled import pooled_hits, unshared
from distdeconv.selection.search import Search, best_of, quantile

log = logging.getLogger(__name__)

_BASES_PER_CPG = 100  # the human average


def select(search: Search, parts: Sequence[Part]) -> pd.DataFrame:
    n_types = len(search.reference.cell_types)
    found = unshared(search, search.best(parts, _score, n_types, search.quotas(search.top)))
    return _widened(search, found) if search.settings.flank and len(found) else found


def _score(search: Search, starts: np.ndarray, ends: np.ndarray) -> list[pd.DataFrame]:
    counts = region_counts(search.reference, starts, ends, search.reference.type_of_sample)
    return pooled_hits(search, starts, ends, counts, _distance, search.quotas(search.top))


def _distance(values: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    above = values - quantile(values, 0.5)
    return np.abs(above), above > 0


def _widened(search: Search, found: pd.DataFrame) -> pd.DataFrame:
    """Adds flanks and merges overlaps. A region has its best site's scores; one with two targets goes."""
    sites, flank = search.reference.sites(), search.settings.flank
    if sites.positions is None:
        flank = round(flank / _BASES_PER_CPG)
        log.info("The reference has no genome, so the flanks are %d CpGs wide.", flank)
    found, regions = found.sort_values("first"), []
    for contig, own in found.groupby(sites.contig_of(found["first"].to_numpy())):
        start, stop = sites.bounds[contig : contig + 2]
        line = np.arange(stop - start) if sites.positions is None else sites.positions[start:stop]
        low, high = line[own["first"] - start] - flank, line[own["first"] - start] + flank
        wide = own.assign(first=start + line.searchsorted(low), stop=start + line.searchsorted(high, "right"))
        merged = wide.groupby(np.cumsum(np.append(True, low[1:] > high[:-1])))
        wide = wide.assign(first=merged["first"].transform("min"), stop=merged["stop"].transform("max"))
        regions.append(wide[merged["contrast"].transform("nunique") == 1])
    return best_of(pd.concat(regions), search.top).drop_duplicates("first", ignore_index=True)
