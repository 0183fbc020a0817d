"""Whether an atlas explains a sample, judged from each marker's methylation level.

A cell type that the atlas lacks is taken to look, at each marker, like the types that are not marked there.
It shows as a shortfall: the shares that the known types' markers call for sum to less than 1.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from distdeconv.models.levels import Levels, Measured
from distdeconv.models.observed import Observed
from distdeconv.models.uncertainty import on_simplex

INVERTED = "the calls look inverted: methylated and unmethylated seem to be swapped"
WRONG_BUILD = "the markers' methylation does not match the atlas: the likely cause is a wrong genome build"

LEAST_UNEXPLAINED = 0.05
_LEAST_EVIDENCE = 2.5  # standard errors
_FEWEST_MARKERS = 10
_LARGEST_MISFIT = 0.18  # root mean square, beyond sampling
_USUAL_MISFIT = 0.06  # the same, beyond twice the variance that is expected of atlas and donor
_CALL_ERROR = 0.01  # the usual difference between two laboratories
_CONTRAST = 0.85  # a marker's target has this much less of the usual state than the other types
_LEAST_PURE_CONTRAST = 0.5
_IMPURITY = 0.5  # the spread between donors, in logs, of the strength of a type's faintest markers


class Verdict(NamedTuple):
    cause: str = ""
    unexplained: float = 0.0


class Strays(NamedTuple):
    """Markers at which the atlas's types are all alike, and the sample is not."""

    found: bool = False
    target: str = ""  # if they were all chosen for one type
    share: float = 0.0  # of that type


class Regression(NamedTuple):
    """The loss at any shares `x` is `x @ gram @ x`."""

    shares: np.ndarray
    fitted: np.ndarray
    gram: np.ndarray
    error: np.ndarray  # standard error of each share, before dispersion
    drift: np.ndarray  # how far usual call errors move the shares of a model that does not allow for them

    @property
    def loss(self) -> float:
        return float(self.shares @ self.gram @ self.shares)

    @property
    def dispersion(self) -> float:
        return max(self.loss / max(len(self.fitted) - int(np.count_nonzero(self.shares)), 1), 1)

    def presence(self, rival_error: np.ndarray) -> np.ndarray:
        """Standard errors above 0; infinite where this fit is too vague to dispute another model's."""
        error = self.error * np.sqrt(self.dispersion)
        return np.where(error < 3 * rival_error, self.shares / error, np.inf)

    def bias_of(self, proportions: np.ndarray) -> np.ndarray:
        """How far another model's proportions lie from these; 0 if chance can explain it."""
        gap, n_types = (proportions @ self.gram @ proportions - self.loss) / self.dispersion, len(proportions)
        return np.asarray((proportions - self.shares) * (gap > n_types + np.sqrt(2 * n_types)))


class Survey(NamedTuple):
    """What the levels say of a sample."""

    mismatch: str = ""
    shares: np.ndarray | None = None  # the shortfall is last; None if there are too few markers to tell
    evidence: float = 0.0  # for the shortfall, in standard errors
    strays: Strays = Strays()
    misfit: float = 0.0
    complete: Regression | None = None  # by the atlas's types alone


class FitCheck:
    def __init__(self, atlas: xr.Dataset, min_cpgs: int | None) -> None:
        self.levels = Levels(atlas, min_cpgs)
        expected, n_types = self.levels.expected, atlas.sizes["cell_type"]
        n_known = (~np.isnan(expected)).sum(axis=1)
        # Most markers are unmethylated in their target, so a tie goes to the more methylated side.
        rank = np.maximum(n_known - self.levels.is_hyper, 0) // 2
        middle = np.nan_to_num(np.take_along_axis(np.sort(expected, axis=1), rank[:, None], axis=1))
        profiles = np.where(np.isnan(expected), middle, expected)
        gaps = np.abs(profiles - middle)
        gap, marked = gaps.max(axis=1), gaps.argmax(axis=1)
        self.marked = marked  # by marker, the type that stands out most
        unmarked = gaps <= np.maximum(gap / 2, 0.1)[:, None]
        self.ordinary = unmarked / unmarked.sum(axis=1, keepdims=True)  # (marker, cell_type) weights
        apart = ~unmarked | (marked[:, None] == np.arange(n_types))
        self.outstanding = apart / apart.sum(axis=1, keepdims=True)
        self.n_marked = apart.sum(axis=1)
        self.design = np.column_stack([profiles, (profiles * self.ordinary).sum(axis=1)])

        # Where the atlas's types are all alike, a missing type may be the one that differs.
        strong = pd.Series(gap).groupby(marked).transform("quantile", 0.95).to_numpy()
        self.telling = (gap >= 0.4 * strong) & (gap > 0.02)
        self.quiet = ~self.telling & (n_known > 0)
        targets = pd.Series(atlas["target"].values.astype(object))
        is_orphan = self.quiet & ~targets.isin(["", *atlas["cell_type"].values.tolist()])
        self.orphan_of, self.orphans = pd.factorize(targets.where(is_orphan))

        # Faint markers belong to a bulk tissue, whose make-up differs between donors.
        contrast = pd.Series(gap[self.telling]).groupby(marked[self.telling]).median()
        contrast = contrast.reindex(range(n_types), fill_value=0).to_numpy()
        self.is_bulk = contrast < _LEAST_PURE_CONTRAST
        self.spread = _IMPURITY * (1 - contrast) ** 2
        self.call_error = _CALL_ERROR / (3 if self.levels.source == "uxm_fraction" else 1)

    def survey(self, observed: Observed) -> Survey:
        measured = self.levels.measure(observed)
        if (
            measured is None
            or len(used := np.flatnonzero(self.telling & (measured.reads > 0))) < _FEWEST_MARKERS
        ):
            return Survey()
        design, (level, inverted, reads) = self.design[used], (values[used] for values in measured)
        weights = 1 / (1 / reads + 0.05)
        plain = _regress(design, level, weights, self.call_error)
        if _misfit(level, plain.fitted, reads) > _LARGEST_MISFIT:
            mirrored = _regress(design, inverted, weights, self.call_error)
            return Survey(INVERTED if mirrored.loss < plain.loss / 2 else WRONG_BUILD)
        weights = self._precision(measured, plain.shares)[used]
        without, fit = (_regress(each, level, weights, self.call_error) for each in (design[:, :-1], design))
        evidence = np.sqrt(max(without.loss - fit.loss, 0) / fit.dispersion)
        misfit = _misfit(
            level, fit.fitted, reads / (1 + 2 * reads * self.levels.shared_noise(fit.shares)[used])
        )
        return Survey("", fit.shares, evidence, self._strays(measured, fit.shares), misfit, without)

    def decide(self, survey: Survey) -> Verdict:
        if survey.mismatch or survey.shares is None:
            return Verdict(survey.mismatch, float(bool(survey.mismatch)))
        known, shortfall, strays = survey.shares[:-1], float(survey.shares[-1]), survey.strays
        noise = shortfall / max(survey.evidence, 1e-9)
        allowance = np.sqrt(noise**2 + self.spread**2 @ (known * (known + shortfall)))
        is_clear = shortfall > _LEAST_EVIDENCE * allowance or (strays.found and survey.evidence > 2)
        # A named type's markers measure it best, unless more than that type is missing.
        unexplained = (
            shortfall
            if is_clear and shortfall > strays.share + 2 * noise * bool(strays.target)
            else strays.share
        )
        if survey.misfit > _USUAL_MISFIT:
            # A missing type that shares some of another's markers splits them in two, at most evenly.
            unexplained = max(unexplained, shortfall, 2 * survey.misfit / _CONTRAST)
        if unexplained < LEAST_UNEXPLAINED:
            return Verdict()
        cause = f"about {unexplained:.0%} of the DNA comes from a cell type that is missing from the atlas"
        if strays.target:
            cause += f", probably {strays.target}"
        elif shortfall > 0.5:
            cause += ", or the genome build is wrong"
        return Verdict(cause, unexplained)

    def _precision(self, measured: Measured, shares: np.ndarray) -> np.ndarray:
        fitted, shared = np.clip(self.design @ shares, 0.03, 0.97), self.levels.shared_noise(shares)
        return np.asarray(measured.reads / (fitted * (1 - fitted) * (1 + shared * measured.reads)))

    def _strays(self, measured: Measured, shares: np.ndarray) -> Strays:
        rows = np.flatnonzero(self.quiet & (measured.reads > 0))
        usual = self.design[rows, -1]
        signal = _CONTRAST * np.where(usual > 0.5, -usual, 1 - usual)
        # The share of a type that is marked here, and no other, that each marker calls for.
        called = (measured.level[rows] - self.design[rows] @ shares) / signal
        weights, group = self._precision(measured, shares)[rows] * signal**2, self.orphan_of[rows] + 1
        precision = np.bincount(group, weights, 1) + 1e-9
        means = np.bincount(group, weights * called, 1) / precision
        scatter = np.bincount(group, (weights * (called - means[group])) ** 2, 1)
        evidence = means * precision / np.sqrt(np.maximum(scatter, precision))
        is_clear = (evidence > 3.5) & (means >= LEAST_UNEXPLAINED) & (np.bincount(group, minlength=1) >= 3)
        if is_clear[1:].any():
            best = (means * is_clear)[1:].argmax()
            return Strays(True, str(self.orphans[best]), min(float(means[best + 1]), 1))
        is_stray = (called * np.sqrt(weights) > 3) & (called > 0.1)
        return Strays(bool(is_stray.sum() >= max(3, len(rows) / 200)))


def _regress(design: np.ndarray, level: np.ndarray, weights: np.ndarray, call_error: float) -> Regression:
    """Weighted least squares on the simplex, with a sample's two rates of wrong calls as normal effects."""
    typical = design.mean(axis=1)
    errors = call_error * np.column_stack([1 - typical, -typical])
    columns = np.column_stack([design - level[:, None], errors]) * np.sqrt(weights)[:, None]
    gram = columns.T @ columns
    drift = np.hypot(*(gram[-2:, :-2] @ on_simplex(gram[:-2, :-2])))
    effects = -np.linalg.solve(gram[-2:, -2:] + np.eye(2), gram[-2:, :-2])
    gram = gram[:-2, :-2] + gram[:-2, -2:] @ effects
    error = np.sqrt(np.maximum(np.diag(on_simplex(gram)), 1e-30))
    # The minimum of `x @ gram @ x` on the simplex is, but for its scale, that of adding `(sum(x) - 1) ** 2`.
    scaled = gram / (np.trace(gram) / len(gram) + 1e-300)
    lower = np.linalg.cholesky(scaled + 1 + 1e-9 * np.eye(len(gram)))
    shares = nnls(lower.T, solve_triangular(lower, np.ones(len(gram)), lower=True), maxiter=100 * len(gram))[
        0
    ]
    shares /= shares.sum()
    return Regression(shares, design @ shares + errors @ (effects @ shares), gram, error, drift)


def _misfit(level: np.ndarray, fitted: np.ndarray, reads: np.ndarray) -> float:
    """A lower bound on the root mean square of the residuals, beyond what sampling gives."""
    excess = (level - fitted) ** 2 - np.maximum(fitted * (1 - fitted), 0) / reads
    return float(np.sqrt(max(excess.mean() - 2 * excess.std() / np.sqrt(len(excess)), 0)))
