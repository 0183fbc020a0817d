"""How healthy samples vary at the markers, and the excess of each cell type that a further sample shows.

A sample's share of hits is `mean + (profiles - mean) @ excess`, plus noise of each marker's own and factors
that move many markers together.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from distdeconv.models.solver import information

_PRIOR_CONTROLS = 10  # the weight of the typical marker in each marker's dispersion
_ENTRY = 0.5  # standard errors that a type must show before it gets any excess
_CLEAR = 3.0  # standard errors from which an excess is not shrunk at all
_REWEIGHTINGS = 3
_MOST_FACTORS = 10
_LEAST_SHARE = 1e-4


class Healthy(NamedTuple):
    """Per marker. The variance of a share `p` of `n` is `p * (1 - p) * (sampling / n + spread)`."""

    covered: np.ndarray
    mean: np.ndarray
    sampling: np.ndarray  # above 1 where the calls of a read go together
    spread: np.ndarray  # between people, and the error of `mean`
    design: np.ndarray  # each type's `profile - mean`, then the factors at their healthy size
    n_types: int

    def score(self, hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """(2, cell_type): the excess, and its z-score given the excess of the other types."""
        hits, totals, types = hits[self.covered], totals[self.covered], slice(self.n_types)
        if not totals.any():
            return np.full((2, self.n_types), np.nan)
        residual, excess = _ratio(hits, totals) - self.mean, np.zeros(self.n_types)
        for _ in range(_REWEIGHTINGS):
            fitted = self.mean + self.design[:, types] @ excess
            variance = np.maximum(fitted * (1 - fitted), _variance(self.mean) / 4)
            weights = totals / (variance * (self.sampling + totals * self.spread))
            gram, pull = self._without_factors(
                information(self.design, weights), (weights * residual) @ self.design
            )
            scale = np.sqrt(np.maximum(np.diag(gram), 1e-6))
            gram, pull = gram / np.outer(scale, scale) + 1e-6 * np.eye(self.n_types), pull / scale
            # More of every healthy type in proportion is no change at all. The toll picks the least excess.
            toll = _ENTRY * np.maximum(1 - excess * scale / _CLEAR, 0)
            lower = np.linalg.cholesky(gram)
            standard = nnls(
                lower.T, solve_triangular(lower, pull - toll, lower=True), maxiter=100 * len(pull)
            )[0]
            excess = standard / scale / max(1, (standard / scale).sum())
        return np.array([excess, _z_scores(gram, pull, standard > 0)])

    def _without_factors(self, gram: np.ndarray, pull: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The normal equations of the excess alone, with the standard normal factors integrated out."""
        types, factors = slice(self.n_types), slice(self.n_types, None)
        taken = np.linalg.solve(
            gram[factors, factors] + np.eye(len(gram) - self.n_types), gram[factors, types]
        )
        return gram[types, types] - gram[types, factors] @ taken, pull[types] - pull[factors] @ taken


def _z_scores(gram: np.ndarray, pull: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Each type's, when it is fitted freely beside the active ones."""
    inverse = np.linalg.inv(gram[np.ix_(active, active)])
    fitted, across = inverse @ pull[active], gram[:, active]
    left = np.diag(gram) - ((across @ inverse) * across).sum(axis=1)
    z = (pull - across @ fitted) / np.sqrt(np.maximum(left, 1e-12))
    z[active] = fitted / np.sqrt(np.diag(inverse))
    return np.asarray(z)


def learn_healthy(controls: np.ndarray, profiles: np.ndarray) -> Healthy:
    """`controls` is (sample, 2, marker): hits and totals. `profiles` is (marker, cell_type)."""
    covered = controls[:, 1].any(axis=0)
    hits, totals, profiles = (
        controls[:, 0, covered].astype(float),
        controls[:, 1, covered].astype(float),
        profiles[covered],
    )
    pooled, seen = totals.sum(axis=0), (totals > 0).sum(axis=0)
    depth, observed = pooled / seen, hits.sum(axis=0) / pooled
    residuals = (_ratio(hits, totals) - observed) * np.sqrt(totals)
    hits_each = depth * _variance(observed)
    dispersion = _dispersion(residuals**2 / _variance(observed), seen - 1, hits_each)
    mean, mean_error = _shrunk_mean(observed, pooled / dispersion, profiles)

    # Failed and excessive conversion act like two more cell types, with all hits and with none.
    directions = np.column_stack([profiles, np.ones(len(mean)), np.zeros(len(mean))]) - mean[:, None]
    unit = np.sqrt(dispersion * _variance(mean) / depth)
    standard = residuals / np.sqrt(dispersion * _variance(mean))
    learned = _principal_factors(standard)
    factors = _with_directions(learned, directions / unit[:, None], standard)
    scores = np.linalg.solve(factors.T @ factors + np.eye(factors.shape[1]), (standard @ factors).T)
    squares = (standard - (factors @ scores).T) ** 2 * dispersion * (totals > 0)
    dispersion = _dispersion(squares, np.maximum(seen - 1 - learned.shape[1], 0), hits_each)

    # What exceeds binomial noise comes from people so far as it grows with a sample's depth.
    growth = (1 - 1 / dispersion) * (totals / depth - 1) * (totals > 0)
    between = np.clip(_ratio(np.vdot(growth, squares / dispersion), np.vdot(growth, growth)), 0, 1) * (
        dispersion - 1
    )
    design = np.column_stack([directions[:, :-2], factors * unit[:, None]])
    return Healthy(
        covered, mean, dispersion - between, between / depth + mean_error, design, profiles.shape[1]
    )


def _dispersion(squares: np.ndarray, freedom: np.ndarray, hits_each: np.ndarray) -> np.ndarray:
    """Each marker's variance over the binomial one, shrunk to the typical; rare hits say little about it."""
    own, weight = _ratio(squares.sum(axis=0), freedom), freedom * hits_each / (hits_each + 0.5)
    typical = _ratio(weight @ own, weight.sum())
    return np.asarray(np.maximum((weight * own + _PRIOR_CONTROLS * typical) / (weight + _PRIOR_CONTROLS), 1))


def _shrunk_mean(
    observed: np.ndarray, size: np.ndarray, profiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The controls' mean, drawn to the atlas's best mixture as far as that explains it; and its relative variance.

    Otherwise a marker at which the controls happen to have no hit would turn each later hit into excess.
    """
    design, expected = np.column_stack([profiles, np.ones(len(profiles))]), np.full(len(observed), 0.5)
    misfit = 1.0
    for _ in range(_REWEIGHTINGS):
        roots = 1 / np.sqrt(_variance(expected) * (1 / size + misfit) + 1 / size**2)
        shares = nnls(design * roots[:, None], observed * roots, maxiter=100 * design.shape[1])[0]
        expected = np.clip(design @ shares, 0, 1)
        beyond = (observed - expected) ** 2 - _variance(expected) / size
        misfit = max(beyond.sum() / _variance(expected).sum(), 1e-6)
    mean = (observed * size + expected / misfit) / (size + 1 / misfit)
    return mean, 1 / (size + 1 / misfit)


def _principal_factors(standard: np.ndarray) -> np.ndarray:
    """(marker, factor): the components that stand out of the noise, less the noise that they picked up.

    The edge and the shrinkage are those of the spiked covariance model (Donoho, Gavish and Johnstone, 2018).
    """
    freedom = len(standard) - 1
    aspect = standard.shape[1] / freedom
    values, vectors = np.linalg.eigh(standard @ standard.T / freedom)
    kept = np.flatnonzero(values > (1 + np.sqrt(aspect)) ** 2)[::-1][: min(_MOST_FACTORS, freedom // 3)]
    middle = (values[kept] - 1 - aspect) / 2
    strength = middle + np.sqrt(middle**2 - aspect)
    aligned = (1 - aspect / strength**2) / (1 + aspect / strength)
    return np.asarray(standard.T @ vectors[:, kept] * np.sqrt(strength * aligned / (values[kept] * freedom)))


def _with_directions(factors: np.ndarray, directions: np.ndarray, standard: np.ndarray) -> np.ndarray:
    """Appends each direction, times the controls' further standard deviation along it (maximum likelihood)."""
    both, free = np.column_stack([factors, directions]), slice(factors.shape[1], None)
    gram, pulls = both.T @ both, standard @ both
    size = np.ones(len(gram))
    size[free] = 0.1
    for _ in range(30):
        posterior = np.linalg.inv(gram * np.outer(size, size) + np.eye(len(gram)))
        shown = (((pulls * size) @ posterior) ** 2).sum(axis=0) / max(len(standard) - 1, 1)
        size[free] = np.minimum(size * np.sqrt(shown / np.maximum(1 - np.diag(posterior), 1e-12)), 1)[free]
    return np.asarray(both * size)


def _variance(share: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(share * (1 - share), _LEAST_SHARE))


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """0 where there is no data."""
    return np.asarray(part / np.where(whole > 0, whole, np.inf))
