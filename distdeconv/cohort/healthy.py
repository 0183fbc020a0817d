"""How healthy samples vary at the markers, and the excess of each cell type that a further sample shows.

A sample's share of hits is `mean + (profiles - mean) @ added`, with `added` not negative, plus noise.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from distdeconv.models.solver import information, nonnegative_minimum

_PRIOR_CONTROLS = 10  # the weight of the typical marker in each marker's dispersion
_STRAY_SHARE = 0.03  # of DNA unlike its type's profile: keeps a few quiet markers from deciding alone
_ENTRY = 0.5  # standard errors that a type must show before it gets any excess
_CLEAR = 3.0  # standard errors from which a share is beyond doubt
_USUAL_TOTAL = 0.25  # of `added`; it decides only what the data leave open
_REWEIGHTINGS = 3
_LEAST_VARIANCE = 1e-4


class Healthy(NamedTuple):
    """Per marker. The variance of a share `p` of `n` is `p * (1 - p) * (sampling / n + spread)`."""

    covered: np.ndarray  # the markers at which a control has data
    mean: np.ndarray
    sampling: np.ndarray  # above 1 where the calls of a read go together
    spread: np.ndarray  # between people, and the error of `mean`
    directions: np.ndarray  # (marker, cell_type): `profile - mean`
    composition: np.ndarray  # the controls' shares of the types that they clearly hold

    def score(self, hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """(3, cell_type): the excess; the signed change, with the other types as fitted; and its error."""
        hits, totals, n_types = hits[self.covered], totals[self.covered], len(self.composition)
        if not totals.any():
            return np.full((3, n_types), np.nan)
        residual, added = _ratio(hits, totals) - self.mean, np.zeros(n_types)
        stray = _STRAY_SHARE**2 * np.einsum("ij,ij->i", self.directions, self.directions) / n_types
        for _ in range(_REWEIGHTINGS):
            variance = np.maximum(_variance(self.mean + self.directions @ added), _variance(self.mean) / 4)
            weights = totals / (variance * (self.sampling + totals * self.spread) + totals * stray)
            gram = information(self.directions, weights) + 1 / _USUAL_TOTAL**2
            pull, error = (weights * residual) @ self.directions, 1 / np.sqrt(np.diag(gram))
            toll = _ENTRY * np.maximum(1 - added / error / _CLEAR, 0)
            scaled = gram * np.outer(error, error) + 1e-6 * np.eye(n_types)
            added = error * nonnegative_minimum(scaled, pull * error - toll)
        # What is added displaces the background, and with it the controls' own share of each type.
        change = added - added.sum() * self.composition
        excess = np.maximum(change, 0)
        return np.array([excess / max(excess.sum(), 1), change + (pull - gram @ added) * error**2, error])


def learn_healthy(controls: np.ndarray, profiles: np.ndarray) -> Healthy:
    """`controls` is (sample, 2, marker): hits and totals. `profiles` is (marker, cell_type)."""
    covered = np.flatnonzero(controls[:, 1].any(axis=0))
    hits, totals = controls[:, 0, covered].astype(float), controls[:, 1, covered].astype(float)
    pooled, seen = totals.sum(axis=0), (totals > 0).sum(axis=0)
    depth, observed = pooled / seen, hits.sum(axis=0) / pooled
    squares = (_ratio(hits, totals) - observed) ** 2 * totals / _variance(observed)
    dispersion = _dispersion(squares, seen - 1, depth * _variance(observed))
    mean, mean_error, composition = _shrunk_mean(observed, pooled / dispersion, profiles[covered])
    # What exceeds binomial noise comes from people so far as it grows with a sample's depth.
    growth = (1 - 1 / dispersion) * (totals / depth - 1) * (totals > 0)
    slope = _ratio(np.vdot(growth, squares / dispersion), np.vdot(growth, growth))
    between = np.clip(slope, 0, 1) * (dispersion - 1)
    directions = profiles[covered] - mean[:, None]
    return Healthy(covered, mean, dispersion - between, between / depth + mean_error, directions, composition)


def _dispersion(squares: np.ndarray, freedom: np.ndarray, hits_each: np.ndarray) -> np.ndarray:
    """Each marker's variance over the binomial one, shrunk to the typical; rare hits say little about it."""
    own, weight = _ratio(squares.sum(axis=0), freedom), freedom * hits_each / (hits_each + 0.5)
    typical = _ratio(weight @ own, weight.sum())
    return np.asarray(np.maximum((weight * own + _PRIOR_CONTROLS * typical) / (weight + _PRIOR_CONTROLS), 1))


def _shrunk_mean(
    observed: np.ndarray, size: np.ndarray, profiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The controls' mean, its relative variance, and their composition.

    The mean is drawn to the atlas's best mixture, so far as that explains it. Otherwise a marker at which the
    controls happen to have no hit would turn each later hit into excess.
    """
    design = np.column_stack([profiles, np.ones(len(profiles))])  # the last column is for errors of calling
    expected, misfit = np.full(len(observed), 0.5), 1.0
    for _ in range(_REWEIGHTINGS):
        roots = 1 / np.sqrt(_variance(expected) * (1 / size + misfit) + 1 / size**2)
        shares = nnls(design * roots[:, None], observed * roots, maxiter=100 * design.shape[1])[0]
        expected = np.clip(design @ shares, 0, 1)
        beyond = (observed - expected) ** 2 - _variance(expected) / size
        misfit = max(beyond.sum() / _variance(expected).sum(), 1e-6)
    errors = np.sqrt(np.abs(np.diag(np.linalg.pinv(information(design * (shares > 0), roots**2)))))
    composition = _ratio(shares * (shares > _CLEAR * errors), shares[:-1].sum())[:-1]
    return (observed * size + expected / misfit) / (size + 1 / misfit), 1 / (size + 1 / misfit), composition


def _variance(share: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(share * (1 - share), _LEAST_VARIANCE))


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """0 where there is no data."""
    return np.asarray(part / np.where(whole > 0, whole, np.inf))
