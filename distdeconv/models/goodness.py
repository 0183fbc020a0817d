"""Whether an atlas explains a sample, judged from each marker's methylation level.

A cell type that the atlas lacks is taken to look, at each marker, like the types that are not marked there.
It shows as a shortfall: the shares that the known types' markers call for sum to less than 1.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from distdeconv.models.levels import Levels, Measured
from distdeconv.models.marks import Marks
from distdeconv.models.observed import Observed
from distdeconv.models.regression import Regression, regress

INVERTED = "the calls look inverted: methylated and unmethylated seem to be swapped"
WRONG_BUILD = (
    "the markers' methylation does not match the atlas: the likely cause is a wrong genome build, "
    "or a sample that is mostly of a cell type that the atlas lacks"
)

_LEAST_UNEXPLAINED = 0.05
_USUAL_SHORTFALL = 0.02  # a new donor never matches the atlas's markers in full
_LEAST_EVIDENCE = 2.5  # standard errors
_FEWEST_MARKERS = 10
_LARGEST_MISFIT = 0.18  # root mean square, beyond sampling
_USUAL_MISFIT = 0.06  # the same, beyond twice the variance that is expected of atlas and donor
_CALL_ERROR = 0.01  # the usual difference between two laboratories
_SHARED_ERROR = 0.1  # in log-odds, of the other types' level at all of one type's markers
_CONTRAST = 0.85  # a marker's target has this much less of the usual state than the other types
_IMPURITY = 0.5  # the spread between donors, in logs, of the strength of a type's faintest markers


class Verdict(NamedTuple):
    cause: str = ""
    unexplained: float = 0.0


class Strays(NamedTuple):
    """Markers at which the atlas's types are all alike, and the sample is not."""

    found: bool = False
    target: str = ""  # if they were all chosen for one type
    share: float = 0.0  # of that type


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
        self.marks = marks = Marks(self.levels)
        self.design = np.column_stack([marks.profiles, (marks.profiles * marks.ordinary).sum(axis=1)])
        # Where the atlas's types are all alike, a missing type may be the one that differs.
        targets = pd.Series(atlas["target"].values.astype(object))
        is_orphan = marks.quiet & ~targets.isin(["", *atlas["cell_type"].values.tolist()])
        self.orphan_of, self.orphans = pd.factorize(targets.where(is_orphan))
        self.spread = _IMPURITY * (1 - marks.contrast) ** 2
        # An error that a type's markers share looks just like some of that type, so no sample can show it.
        usual = self.design[:, -1]
        shift = _SHARED_ERROR * marks.typical(usual * (1 - usual))
        self.hidden_error = shift / np.where(marks.contrast > 0, marks.contrast, np.inf)
        self.call_error = _CALL_ERROR / (3 if self.levels.source == "uxm_fraction" else 1)

    def survey(self, observed: Observed) -> Survey:
        measured = self.levels.measure(observed)
        if measured is None:
            return Survey()
        used = np.flatnonzero(self.marks.telling & (measured.reads > 0))
        if len(used) < _FEWEST_MARKERS:
            return Survey()
        design, (level, inverted, reads) = self.design[used], (values[used] for values in measured)
        weights = 1 / (1 / reads + 0.05)
        plain = regress(design, level, weights, self.call_error)
        if _misfit(level, plain.fitted(design), reads) > _LARGEST_MISFIT:
            mirrored = regress(design, inverted, weights, self.call_error)
            return Survey(INVERTED if mirrored.loss < plain.loss / 2 else WRONG_BUILD)
        weights = self._precision(measured, plain.shares)[used]
        without, fit = (regress(each, level, weights, self.call_error) for each in (design[:, :-1], design))
        evidence = np.sqrt(max(without.loss - fit.loss, 0) / fit.dispersion)
        shared = 2 * self.levels.shared_noise(fit.shares)[used]
        misfit = _misfit(level, fit.fitted(design), reads / (1 + reads * shared))
        without = without._replace(drift=np.hypot(without.drift, self.hidden_error))
        return Survey("", fit.shares, evidence, self._strays(measured, fit), misfit, without)

    def decide(self, survey: Survey) -> Verdict:
        if survey.mismatch or survey.shares is None:
            return Verdict(survey.mismatch, float(bool(survey.mismatch)))
        known, shortfall, strays = survey.shares[:-1], float(survey.shares[-1]), survey.strays
        noise = shortfall / max(survey.evidence, 1e-9)
        allowance = np.sqrt(noise**2 + self.spread**2 @ (known * (known + shortfall)))
        is_clear = shortfall - _USUAL_SHORTFALL > _LEAST_EVIDENCE * allowance
        is_clear = is_clear or (strays.found and survey.evidence > 2)
        # A named type's markers measure it best, unless more than that type is missing.
        unexplained = strays.share
        if is_clear and (not strays.target or shortfall > strays.share + 2 * noise):
            unexplained = shortfall
        if survey.misfit > _USUAL_MISFIT:
            # A missing type that shares some of another's markers splits them in two, at most evenly.
            unexplained = max(unexplained, shortfall, 2 * survey.misfit / _CONTRAST)
        if unexplained < _LEAST_UNEXPLAINED:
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

    def _strays(self, measured: Measured, fit: Regression) -> Strays:
        rows = np.flatnonzero(self.marks.quiet & (measured.reads > 0))
        usual = self.design[rows, -1]
        signal = _CONTRAST * np.where(usual > 0.5, -usual, 1 - usual)
        # The share of a type that is marked here, and no other, that each marker calls for.
        called = (measured.level[rows] - fit.fitted(self.design[rows])) / signal
        weights, group = self._precision(measured, fit.shares)[rows] * signal**2, self.orphan_of[rows] + 1
        precision = np.bincount(group, weights, 1) + 1e-9
        means = np.bincount(group, weights * called, 1) / precision
        scatter = np.bincount(group, (weights * (called - means[group])) ** 2, 1)
        evidence = means * precision / np.sqrt(np.maximum(scatter, precision))
        is_clear = (evidence > 3.5) & (means >= _LEAST_UNEXPLAINED) & (np.bincount(group, minlength=1) >= 3)
        if is_clear[1:].any():
            best = (means * is_clear)[1:].argmax()
            return Strays(True, str(self.orphans[best]), min(float(means[best + 1]), 1))
        is_stray = (called * np.sqrt(weights) > 3) & (called > 0.1)
        return Strays(bool(is_stray.sum() >= max(3, len(rows) / 200)))


def _misfit(level: np.ndarray, fitted: np.ndarray, reads: np.ndarray) -> float:
    """A lower bound on the root mean square of the residuals, beyond what sampling gives."""
    excess = (level - fitted) ** 2 - np.maximum(fitted * (1 - fitted), 0) / reads
    return float(np.sqrt(max(excess.mean() - 2 * excess.std() / np.sqrt(len(excess)), 0)))
