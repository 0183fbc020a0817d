"""A reference summed over any regions."""

import numpy as np

from distdeconv.clipping import clip
from distdeconv.reference.store import Reference


def region_counts(
    reference: Reference, starts: np.ndarray, ends: np.ndarray, row_of_sample: np.ndarray
) -> np.ndarray:
    """(2, row, region): methylated calls and all calls, with each sample added to its row."""
    low, high = int(starts.min()), int(ends.max())
    totals = np.zeros((2, row_of_sample.max() + 1, len(starts)))
    running, starts, ends = np.zeros(high - low + 1, np.int64), starts - low, ends - low
    for sample, row in enumerate(row_of_sample):
        for total, per_cpg in zip(totals, reference.counts(sample, low, high), strict=True):
            running[1:] = per_cpg
            np.cumsum(running, out=running)
            total[row] += running[ends] - running[starts]
    return totals


def region_bins(reference: Reference, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(cell_type, region, 5): reads by their mean methylation. Samples with counts only add nothing."""
    bins = np.zeros((len(reference.cell_types), len(starts), 5))
    types = reference.type_of_sample
    for sample in np.flatnonzero(reference.samples["has_reads"]):
        reads = reference.reads(sample, int(starts.min()), int(ends.max()))
        bins[types[sample]] += clip(reads, starts, ends).bin_counts(len(starts))
    return bins
