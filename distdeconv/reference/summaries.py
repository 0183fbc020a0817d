"""A reference summed over any regions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from distdeconv.clipping import MarkerReads, clip
from distdeconv.cluster.connection import connect
from distdeconv.options.base import ComputeOptions
from distdeconv.paths import PathLike
from distdeconv.reference.store import Reference
from distdeconv.regions import COLUMNS, place_regions, read_regions

BIN_MEANS = np.linspace(0, 1, 5)

_MOST_CELLS = 2_000_000  # cell types × regions in a task
_ROWS_AT_ONCE = 2**18


def summarise(
    reference: PathLike | xr.Dataset | Reference, regions: PathLike | pd.DataFrame, **options: Any
) -> xr.Dataset:
    """Each cell type's pooled data in each region, as a lazy Dataset whose markers are in the list's order.

    `meth` and `depth` (cell_type, marker) count calls. `bins` (cell_type, marker, bin) counts the reads of 3
    or more calls by their mean methylation; samples with counts only add nothing to it.
    """
    import dask.array  # marker selection shares this module, and need not wait for it

    with connect(ComputeOptions.parse(options)):
        source, listed = Reference.open(reference), read_regions(regions)
        starts, ends = place_regions(listed, source.sites())
    n_types, order = len(source.cell_types), np.argsort(starts, kind="stable")
    parts = split_by_chunk(source, np.array([starts[order], ends[order]]), _MOST_CELLS // n_types)
    shared, types = dask.delayed(source, traverse=False), source.type_of_sample

    def lazily(task: Any, *shape: int) -> dask.array.Array:
        return dask.array.from_delayed(task, shape, float)

    counts = [
        lazily(dask.delayed(region_counts)(shared, *part, types), 2, n_types, part.shape[1]) for part in parts
    ]
    bins = [lazily(dask.delayed(region_bins)(shared, *part), n_types, part.shape[1], 5) for part in parts]
    meth, depth = dask.array.concatenate(counts, axis=2).astype(np.int64)
    dims = ("cell_type", "marker")
    summary = xr.Dataset(
        {
            "meth": (dims, meth, {"long_name": "methylated calls"}),
            "depth": (dims, depth, {"long_name": "all calls"}),
            "bins": (
                (*dims, "bin"),
                dask.array.concatenate(bins, axis=1).astype(np.int64),
                {"long_name": "reads"},
            ),
        },
        {"cell_type": np.array(source.cell_types, object), "bin": BIN_MEANS},
    )
    if (np.diff(order) < 0).any():
        summary = summary.isel(marker=np.argsort(order))
    labels = {name: listed[name].to_numpy() for name in COLUMNS} | {"n_cpgs": ends - starts}
    return summary.assign_coords({name: ("marker", values) for name, values in labels.items()})


def split_by_chunk(reference: Reference, regions: np.ndarray, most: int) -> list[np.ndarray]:
    """Sorted (2, region) first and end sites, in runs of at most `most` that start in one stored chunk."""
    runs = np.split(regions, np.flatnonzero(np.diff(regions[0] // reference.chunk_size)) + 1, axis=1)
    return [run[:, at : at + most] for run in runs for at in range(0, run.shape[1], most)]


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
    for sample in np.flatnonzero(reference.samples["has_reads"]).tolist():
        for rows in clipped_reads(reference, sample, starts, ends):
            bins[types[sample]] += rows.bin_counts(len(starts))
    return bins


def clipped_reads(
    reference: Reference, sample: int, starts: np.ndarray, ends: np.ndarray
) -> Iterator[MarkerReads]:
    """A few at a time, since clipped reads take several times the memory of stored ones."""
    reads = reference.reads(sample, starts, ends)
    for at in range(0, reads.n_rows, _ROWS_AT_ONCE):
        yield clip(reads.between(at, at + _ROWS_AT_ONCE), starts, ends)
