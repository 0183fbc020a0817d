"""Errors of estimated proportions."""

import numpy as np


def nrmse(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """CelFiE-ISH's measure, along the last axis: the error over that of naming only the rarest type."""
    worst = np.sum(truth**2, axis=-1) + 1 - 2 * np.min(truth, axis=-1)
    return np.asarray(np.sqrt(np.sum((estimate - truth) ** 2, axis=-1) / worst))
