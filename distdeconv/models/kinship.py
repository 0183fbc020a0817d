"""Gives back what shrinking took from a cell type that leans the same way at all of another type's markers.

The atlas shrinks each marker by itself. A faint likeness, as between sister types or from an impure sample,
is noise at any one marker and plain over many; without it, one type's reads would be credited to the other.
"""

import numpy as np
from scipy.sparse import csr_array

from distdeconv.models.marks import Marks


def restore_kinship(weights: np.ndarray, counts: np.ndarray, marks: Marks) -> np.ndarray:
    """`weights` and the expected reads behind them, `counts`, are (marker, state, cell_type)."""
    rows, n_types = np.flatnonzero(marks.telling), weights.shape[2]
    shrunk, seen, marked = weights[rows], counts[rows], marks.furthest[rows]
    toward = shrunk[np.arange(len(rows)), :, marked] - (shrunk @ marks.ordinary[rows, :, None])[..., 0]
    reads = seen.sum(axis=1)
    taken = np.einsum("mk,mkt->mt", toward, seen - reads[:, None] * shrunk)
    by_marked = csr_array((np.ones(len(rows)), (marked, np.arange(len(rows)))), (n_types, len(rows)))
    total, noise = by_marked @ taken, by_marked @ taken**2
    lean = total / (by_marked @ (reads * (toward**2).sum(axis=1, keepdims=True)) + 1e-9)
    # Markers are chosen where the other types happen to look clean, so a lean away from the mark is chance.
    lean *= (total > 0) * np.maximum(1 - noise / (total**2 + 1e-300), 0)
    moved = np.maximum(shrunk + toward[:, :, None] * lean[marked, None], shrunk / 4)
    restored = weights.copy()
    restored[rows] = moved / moved.sum(axis=1, keepdims=True)
    return restored
