"""A regression of a sample's marker levels on the cell types': less precise than a model, but unbiased."""

from typing import NamedTuple

import numpy as np

from distdeconv.models.solver import nonnegative_minimum
from distdeconv.models.uncertainty import on_simplex


class Regression(NamedTuple):
    """The loss at any shares `x` is `x @ gram @ x`."""

    shares: np.ndarray
    wrong_calls: np.ndarray  # the sample's two rates, beyond the atlas's
    n_markers: int
    gram: np.ndarray
    error: np.ndarray  # standard error of each share, before dispersion
    drift: np.ndarray  # how far usual errors move the shares of a model that does not allow for them

    @property
    def loss(self) -> float:
        return float(self.shares @ self.gram @ self.shares)

    @property
    def dispersion(self) -> float:
        return max(self.loss / max(self.n_markers - int(np.count_nonzero(self.shares)), 1), 1)

    def fitted(self, design: np.ndarray) -> np.ndarray:
        return np.asarray(design @ self.shares + _error_effects(design) @ self.wrong_calls)

    def presence(self, rival_error: np.ndarray) -> np.ndarray:
        """Standard errors above 0; infinite where this fit is too vague to dispute another model's."""
        error = self.error * np.sqrt(self.dispersion)
        return np.where(error < 3 * rival_error, self.shares / error, np.inf)

    def bias_of(self, proportions: np.ndarray) -> np.ndarray:
        """How far another model's proportions lie from these; 0 if chance can explain it."""
        gap, n_types = (proportions @ self.gram @ proportions - self.loss) / self.dispersion, len(proportions)
        return np.asarray((proportions - self.shares) * (gap > n_types + np.sqrt(2 * n_types)))


def regress(design: np.ndarray, level: np.ndarray, weights: np.ndarray, call_error: float) -> Regression:
    """Weighted least squares on the simplex, with a sample's two rates of wrong calls as normal effects."""
    errors = call_error * _error_effects(design)
    columns = np.column_stack([design - level[:, None], errors]) * np.sqrt(weights)[:, None]
    gram = columns.T @ columns
    drift = np.hypot(*(gram[-2:, :-2] @ on_simplex(gram[:-2, :-2])))
    effects = -np.linalg.solve(gram[-2:, -2:] + np.eye(2), gram[-2:, :-2])
    gram = gram[:-2, :-2] + gram[:-2, -2:] @ effects
    error = np.sqrt(np.maximum(np.diag(on_simplex(gram)), 1e-30))
    # The minimum of `x @ gram @ x` on the simplex is, but for its scale, that of adding `(sum(x) - 1) ** 2`.
    scaled = gram / (np.trace(gram) / len(gram) + 1e-300)
    shares = nonnegative_minimum(scaled + 1 + 1e-9 * np.eye(len(gram)), np.ones(len(gram)))
    shares /= shares.sum()
    return Regression(shares, call_error * effects @ shares, len(level), gram, error, drift)


def _error_effects(design: np.ndarray) -> np.ndarray:
    typical = design.mean(axis=1)
    return np.column_stack([1 - typical, -typical])
