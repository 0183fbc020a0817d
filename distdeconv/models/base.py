"""What a model is: made once from an atlas, sent to the workers, and asked for each sample's estimate."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from distdeconv.errors import InputError
from distdeconv.models.observed import Observed
from distdeconv.models.solver import solve
from distdeconv.options.models import ModelOptions


@dataclass
class Estimate:
    """`more` holds further variables of the result's schema, such as `ci_low` or `unexplained`."""

    proportions: np.ndarray
    reads_used: float  # calls, where the model takes counts
    markers_covered: int
    converged: bool = True
    poor_fit: str = ""  # the likely cause, if the atlas does not explain the sample
    more: dict[str, Any] = field(default_factory=dict)


class Model(ABC):
    def __init__(self, atlas: xr.Dataset, options: ModelOptions) -> None:
        self.options = options
        self.n_cpgs: np.ndarray = atlas["n_cpgs"].values

    @abstractmethod
    def estimate(self, observed: Observed) -> Estimate: ...


class Likelihood(NamedTuple):
    """One row per distinct observation. Its true likelihoods are `matrix * exp(log_scale)`."""

    matrix: np.ndarray  # (row, cell_type)
    weights: np.ndarray
    marker: np.ndarray  # the row's first marker
    log_scale: np.ndarray

    @classmethod
    def from_logs(cls, logs: np.ndarray, weights: np.ndarray, marker: np.ndarray) -> "Likelihood":
        """Overwrites `logs`. Scaling each row keeps reads of thousands of CpGs from underflowing."""
        scale = logs.max(axis=1)
        logs -= scale[:, None]
        return cls(np.exp(np.maximum(logs, -230, out=logs), out=logs), weights.astype(float), marker, scale)


class LikelihoodModel(Model):
    """With the atlas fixed, a model is a likelihood matrix."""

    @abstractmethod
    def likelihood(self, observed: Observed) -> Likelihood: ...

    def estimate(self, observed: Observed) -> Estimate:
        rows = self.likelihood(observed)
        require_data(len(rows.weights))
        solution = solve(rows.matrix, rows.weights, max_iterations=self.options.max_iterations)
        log_likelihood = rows.weights @ (np.log(rows.matrix @ solution.proportions) + rows.log_scale)
        return Estimate(
            solution.proportions,
            rows.weights.sum(),
            len(np.unique(rows.marker)),
            solution.converged,
            more={"iterations": solution.iterations, "log_likelihood": log_likelihood},
        )


class CohortModel(LikelihoodModel):
    """Refits the atlas over a whole cohort. `estimate` is its fixed-atlas form."""

    @abstractmethod
    def summarise(self, observed: Observed) -> np.ndarray:
        """(feature, category): all that the joint fit needs of a sample. Raises if that is nothing."""

    @abstractmethod
    def fit_cohort(self, summaries: list[np.ndarray]) -> tuple[list[Estimate], np.ndarray]:
        """Estimates with the unknown types last, and those types' profiles (unknown, feature, category)."""


def require_data(amount: float) -> None:
    if not amount:
        raise InputError("no read at any marker is usable by this model.")
