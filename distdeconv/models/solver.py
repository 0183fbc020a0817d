"""The one solver: maximise `sum(w * log(L @ alpha))` over the simplex.

It is sequential quadratic programming with a non-negative least-squares step and a line search, after Kim,
Carbonetto, Stephens and Anitescu (2020), "mix-SQP".
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

GAP_TOLERANCE = 1e-10
_EM_STEPS = 3  # cheap, and they keep the first Newton steps from zeroing a type that some reads need
_BLOCK_ROWS = 2048


class Solution(NamedTuple):
    proportions: np.ndarray
    gap: float  # bounds how far the log-likelihood per unit of weight is below its maximum
    iterations: int
    converged: bool


def solve(
    matrix: np.ndarray,
    weights: np.ndarray,
    start: np.ndarray | None = None,
    max_iterations: int | None = None,
) -> Solution:
    """Each row of `matrix` needs a positive entry, and may be scaled freely."""
    shares, n_types = weights / weights.sum(), matrix.shape[1]
    alpha = np.full(n_types, 1 / n_types)
    if start is None:
        for _ in range(_EM_STEPS):
            alpha = alpha * ((shares / (matrix @ alpha)) @ matrix)
    else:
        alpha = start + 1e-6 * (alpha - start)
    iterations, limit = 0, max_iterations or 200
    while True:
        alpha = alpha / alpha.sum()
        fitted = matrix @ alpha
        gradient = (shares / fitted) @ matrix
        gap = float(gradient.max() - 1)
        if gap <= GAP_TOLERANCE or iterations == limit:
            return Solution(alpha, gap, iterations, gap <= GAP_TOLERANCE)
        step = newton_target(information(matrix, shares / fitted**2), gradient, alpha) - alpha
        length = _step_length((matrix @ step) / fitted, shares, step.sum())
        alpha = np.maximum(alpha + length * step, 0) if length else alpha * gradient
        iterations += 1


def information(matrix: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """`matrix.T @ diag(row_weights) @ matrix`, in blocks that stay in the CPU's cache."""
    total, roots = np.zeros((matrix.shape[1],) * 2), np.sqrt(row_weights)[:, None]
    for start in range(0, len(matrix), _BLOCK_ROWS):
        block = matrix[start : start + _BLOCK_ROWS] * roots[start : start + _BLOCK_ROWS]
        total += block.T @ block
    return total


def newton_target(hessian: np.ndarray, gradient: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The non-negative minimum of the quadratic model of `sum(alpha) - sum(w * log(L @ alpha))`."""
    scale = np.sqrt(np.maximum(np.diag(hessian), 1e-6))
    # The ridge pulls toward `alpha`, so it moves no optimum; it lets identical types keep equal shares.
    lower = np.linalg.cholesky(hessian / np.outer(scale, scale) + 1e-10 * np.eye(len(alpha)))
    wanted = lower.T @ (alpha * scale) + solve_triangular(lower, (gradient - 1) / scale, lower=True)
    return np.asarray(nnls(lower.T, wanted, maxiter=100 * len(alpha))[0] / scale)


def _step_length(change: np.ndarray, shares: np.ndarray, growth: float) -> float:
    """`change` is each row's relative change of likelihood under the full step."""
    slope = shares @ change - growth
    # A row whose likelihood collapses would take one doubling per iteration to recover.
    length = min(1.0, 0.95 / max(-change.min(), 1e-300))
    for _ in range(30):
        if shares @ np.log1p(length * change) - length * growth >= 0.01 * length * slope - 1e-18:
            return length
        length /= 2
    return 0.0
