"""The share of a cell type that the atlas lacks, from whole reads.

At each marker that type is either like the ordinary types or like the marked ones, and which is not known.
The more types share a mark, the likelier it is that one more does.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from distdeconv.models.solver import newton_target

_FIRST_GUESS = 0.2
_NEGLIGIBLE = 0.025
_LEAST_WITH_MARKS = 0.115
_SHARING = (0.0, 0.3, 1.0)  # its chance of sharing one type's mark, times the number of types; 0: no marks


class MissingType(NamedTuple):
    shares: np.ndarray  # its own is last
    evidence: float  # the root of the likelihood ratio against its absence
    likelihoods: np.ndarray  # of each row, if it came from this type


class _Point(NamedTuple):
    shares: np.ndarray
    value: float
    fitted: np.ndarray  # (side, row)
    belief: np.ndarray  # (side, row)


def fit_missing_type(
    known: np.ndarray,
    sides: np.ndarray,
    weights: np.ndarray,
    marker: np.ndarray,
    n_marked: np.ndarray,
    start: np.ndarray,
) -> MissingType:
    """`known` is (row, cell_type) and `sides` is (2, row): a row's likelihood if ordinary, and if marked.

    `n_marked` counts each marker's marked types. `start` is near the best fit without a missing type.
    """
    n_markers, total, ends = len(n_marked), weights.sum(), np.arange(len(weights) + 1)
    reads = np.bincount(marker, weights, n_markers)

    def at(shares: np.ndarray, log_prior: np.ndarray) -> _Point:
        shares = shares / shares.sum()
        fitted = known @ shares[:-1] + shares[-1] * sides
        logs = log_prior + [np.bincount(marker, weights * np.log(each), n_markers) for each in fitted]
        either = np.logaddexp(*logs)
        return _Point(shares, either.sum(), fitted, np.exp(logs - either)[:, marker])

    def climb(shares: np.ndarray, free: int, sharing: float) -> _Point:
        """Newton's method on the first `free` shares, with the markers' scores for the curvature."""
        chance = np.minimum((n_marked - 1 + sharing) / len(start), 0.5)
        log_prior = np.log([1 - chance, chance]) if sharing else np.array([[0], [-np.inf]])
        point = at(shares, log_prior)
        for _ in range(30):
            pull = weights * point.belief / point.fitted
            by_marker = csc_array((pull.sum(axis=0), marker, ends), (n_markers, len(weights)))
            own = np.bincount(marker, (pull * sides).sum(axis=0), n_markers)
            scores = np.column_stack([by_marker @ known, own])[:, :free] - reads[:, None]
            curvature = (scores.T @ scores + np.eye(free)) / total + 1
            target = newton_target(curvature, scores.sum(axis=0) / total + 1, point.shares[:free])
            step = np.pad(target, (0, len(point.shares) - free)) - point.shares
            trials = (at(point.shares + 0.9 * 0.4**tried * step, log_prior) for tried in range(6))
            better = next((trial for trial in trials if trial.value > point.value), point)
            point, gain = better, better.value - point.value
            if gain < 0.1 or (free == len(step) and point.shares[-1] < _NEGLIGIBLE):
                break
        return point

    guess, evidence = np.append((1 - _FIRST_GUESS) * start, _FIRST_GUESS), 0.0
    plain, *others = (climb(guess, len(guess), sharing) for sharing in _SHARING)
    # A donor's own odd markers look like a small share of a type with many marks.
    plausible = [plain, *(point for point in others if point.shares[-1] > _LEAST_WITH_MARKS)]
    best = max(plausible, key=lambda point: point.value)
    if best.shares[-1] > _NEGLIGIBLE:
        evidence = np.sqrt(2 * max(best.value - climb(np.append(start, 0), len(start), 0).value, 0))
    return MissingType(best.shares, evidence, (best.belief * sides).sum(axis=0))
