"""Whether an atlas explains a sample, judged from each marker's methylation level.

A cell type that the atlas lacks is taken to look, at each marker, like the types that the marker does not mark.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from distdeconv.models.levels import Levels, Measured
from distdeconv.models.observed import Observed

INVERTED = "the calls look inverted: methylated and unmethylated seem to be swapped"
WRONG_BUILD = "the markers' methylation does not match the atlas: the likely cause is a wrong genome build"

LEAST_UNEXPLAINED = 0.05
LEAST_EVIDENCE = 2.5  # standard errors
_FEWEST_MARKERS = 10
_LARGEST_MISFIT = 0.18  # root mean square, beyond sampling
_CALL_ERROR = 0.01  # the usual difference between two laboratories
_CONTRAST = 0.85  # between a marker's target and the other types


class Verdict(NamedTuple):
    cause: str = ""
    unexplained: float = 0.0
    suspect: str = ""  # a type that the atlas has markers for but no profile, and that seems to be present

    @classmethod
    def missing(cls, unexplained: float, suspect: str) -> "Verdict":
        cause = f"about {unexplained:.0%} of the DNA comes from a cell type that is missing from the atlas"
        if suspect:
            cause += f", probably {suspect}"
        elif unexplained > 0.8:
            cause += ", or the genome build is wrong"
        return cls(cause, unexplained, suspect)

    @property
    def is_mismatch(self) -> bool:
        return self.cause in (INVERTED, WRONG_BUILD)


class _Fit(NamedTuple):
    shares: np.ndarray  # the missing type's is last
    fitted: np.ndarray
    loss: float


class FitCheck:
    def __init__(self, atlas: xr.Dataset, min_cpgs: int | None) -> None:
        self.levels = Levels(atlas, min_cpgs)
        expected = self.levels.expected
        n_known = (~np.isnan(expected)).sum(axis=1)
        # Most markers are unmethylated in their target, so a tie goes to the more methylated side.
        rank = np.maximum(n_known - self.levels.is_hyper, 0) // 2
        middle = np.take_along_axis(np.sort(expected, axis=1), rank[:, None], axis=1)
        self.profiles = np.nan_to_num(np.where(np.isnan(expected), middle, expected))
        gaps = np.abs(self.profiles - np.nan_to_num(middle))
        gap, marked = gaps.max(axis=1), gaps.argmax(axis=1)
        unmarked = gaps <= np.maximum(gap / 2, 0.1)[:, None]
        self.ordinary = unmarked / unmarked.sum(axis=1, keepdims=True)  # (marker, cell_type) weights
        self.background = (self.profiles * self.ordinary).sum(axis=1)
        self.usable = n_known > 0
        # Where the atlas's types are all alike, a missing type may be the one that differs.
        strong = pd.Series(gap).groupby(marked).transform("quantile", 0.95).to_numpy()
        self.telling = self.usable & (gap >= np.maximum(0.5 * strong, 0.1))
        targets = pd.Series(atlas["target"].values.astype(object))
        is_orphan = ~self.telling & self.usable & ~targets.isin(["", *atlas["cell_type"].values.tolist()])
        self.orphan_of, self.orphans = pd.factorize(targets.where(is_orphan))
        self.call_error = _CALL_ERROR / (3 if self.levels.source == "uxm_fraction" else 1)

    def markers_of(self, suspect: str) -> np.ndarray:
        return (
            np.asarray(self.orphan_of == self.orphans.get_loc(suspect))
            if suspect
            else np.zeros_like(self.usable)
        )

    def verdict(self, observed: Observed) -> Verdict:
        measured = self.levels.measure(observed)
        if measured is None:
            return Verdict()
        used = np.flatnonzero(self.telling & (measured.reads > 0))
        if len(used) < _FEWEST_MARKERS:
            return Verdict()
        level, inverted, reads = (values[used] for values in measured)
        design = np.column_stack([self.profiles[used], self.background[used]])
        weights = 1 / (1 / reads + 0.05)
        plain = _regress(design, level, weights, self.call_error)
        misfit = _misfit(level, plain.fitted, reads)
        if misfit > _LARGEST_MISFIT:
            mirrored = _regress(design, inverted, weights, self.call_error)
            return Verdict(INVERTED if mirrored.loss < plain.loss / 2 else WRONG_BUILD, 1.0)
        return self._missing_type(measured, plain.shares)

    def _missing_type(self, measured: Measured, shares: np.ndarray) -> Verdict:
        fitted = np.clip(self.profiles @ shares[:-1] + self.background * shares[-1], 0.03, 0.97)
        weights = measured.reads / (fitted * (1 - fitted) * (1 + 0.02 * measured.reads))
        contrary = np.where(
            self.background > 0.5, 1 - _CONTRAST, _CONTRAST + (1 - _CONTRAST) * self.background
        )
        contrary = np.where(self.background > 0.5, contrary * self.background, contrary)
        suspect = self._suspect(np.nan_to_num(measured.level - fitted), contrary - self.background, weights)
        own = self.markers_of(suspect)
        used = np.flatnonzero((self.telling | own) & (measured.reads > 0))
        design = np.column_stack([self.profiles[used], np.where(own, contrary, self.background)[used]])
        level, weights = measured.level[used], weights[used]
        without, fit = (_regress(each, level, weights, self.call_error) for each in (design[:, :-1], design))
        dispersion = max(fit.loss / max(len(used) - np.count_nonzero(fit.shares), 1), 0.5)
        if fit.shares[-1] >= LEAST_UNEXPLAINED and without.loss - fit.loss > 9 * dispersion:
            return Verdict.missing(float(fit.shares[-1]), suspect)
        return Verdict(suspect=suspect)

    def _suspect(self, residual: np.ndarray, signal: np.ndarray, weights: np.ndarray) -> str:
        """The target that is not in the atlas and whose markers stray the most, if they clearly do."""
        rows = np.flatnonzero((self.orphan_of >= 0) & (weights > 0))
        if not len(rows):
            return ""
        group, residual, signal, weights = (
            each[rows] for each in (self.orphan_of, residual, signal, weights)
        )
        precision = np.bincount(group, weights * signal**2) + 1e-9
        shares = np.bincount(group, weights * signal * residual) / precision
        scatter = np.bincount(group, (weights * signal * (residual - shares[group] * signal)) ** 2)
        evidence = shares * precision / np.sqrt(np.maximum(scatter, precision))
        evidence *= (shares >= LEAST_UNEXPLAINED) & (np.bincount(group) >= 3)
        return str(self.orphans[evidence.argmax()]) if evidence.max() > 3.5 else ""


def _regress(design: np.ndarray, level: np.ndarray, weights: np.ndarray, call_error: float) -> _Fit:
    """Weighted least squares on the simplex, with a sample's two rates of wrong calls as normal effects."""
    typical = design.mean(axis=1)
    errors = call_error * np.column_stack([1 - typical, -typical])
    columns = np.column_stack([design - level[:, None], errors]) * np.sqrt(weights)[:, None]
    gram = columns.T @ columns
    effects = -np.linalg.solve(gram[-2:, -2:] + np.eye(2), gram[-2:, :-2])
    gram = gram[:-2, :-2] + gram[:-2, -2:] @ effects
    # The minimum of `x @ gram @ x` on the simplex is, but for its scale, that of adding `(sum(x) - 1) ** 2`.
    scaled = gram / (np.trace(gram) / len(gram) + 1e-300)
    lower = np.linalg.cholesky(scaled + 1 + 1e-9 * np.eye(len(gram)))
    shares = nnls(lower.T, solve_triangular(lower, np.ones(len(gram)), lower=True), maxiter=100 * len(gram))[
        0
    ]
    shares /= shares.sum()
    return _Fit(shares, design @ shares + errors @ (effects @ shares), float(shares @ gram @ shares))


def _misfit(level: np.ndarray, fitted: np.ndarray, reads: np.ndarray) -> float:
    """A lower bound on the root mean square of the residuals, beyond what sampling gives."""
    excess = (level - fitted) ** 2 - np.maximum(fitted * (1 - fitted), 0) / reads
    return float(np.sqrt(max(excess.mean() - 2 * excess.std() / np.sqrt(len(excess)), 0)))
