"""What a model is: made once from an atlas, sent to the workers, and asked for each sample's estimate."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from distdeconv.errors import InputError
from distdeconv.models.goodness import FitCheck, Verdict
from distdeconv.models.observed import Observed
from distdeconv.models.regression import Regression
from distdeconv.models.solver import Solution, solve
from distdeconv.models.uncertainty import Profile, summarise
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

    def widen(self, low: np.ndarray, high: np.ndarray) -> None:
        """Makes the intervals reach these ends."""
        self.more["ci_low"] = np.minimum(self.more["ci_low"], low)
        self.more["ci_high"] = np.maximum(self.more["ci_high"], high)

    def judged(self, verdict: Verdict) -> "Estimate":
        return replace(self, poor_fit=verdict.cause, more=self.more | {"unexplained": verdict.unexplained})


class Model(ABC):
    has_referee = True

    def __init__(self, atlas: xr.Dataset, options: ModelOptions) -> None:
        self.options = options
        self.n_cpgs: np.ndarray = atlas["n_cpgs"].values
        self.check = FitCheck(atlas, options.min_cpgs)
        self.referee: Model | None = None
        if self.has_referee and "state_weights" in atlas:
            from distdeconv.models.statemix import Statemix  # it is itself a Model

            self.referee = Statemix(atlas, ModelOptions())

    @abstractmethod
    def estimate(self, observed: Observed) -> Estimate: ...

    def review(self, observed: Observed) -> tuple[Verdict, Estimate | Regression | None]:
        """Whether the atlas explains the sample, and a second opinion: statemix's, if it can be had."""
        if self.referee is None or observed.reads is None:
            survey = self.check.survey(observed)
            return self.check.decide(survey), survey.complete
        second = self.referee.estimate(observed)
        return Verdict(second.poor_fit, second.more["unexplained"]), second


class Likelihood(NamedTuple):
    """One row per distinct observation. Its true likelihoods are `matrix * exp(log_scale)`."""

    matrix: np.ndarray  # (row, cell_type)
    weights: np.ndarray
    marker: np.ndarray  # the row's first marker
    log_scale: np.ndarray

    def take(self, rows: np.ndarray) -> "Likelihood":
        return self if rows.all() else Likelihood(*(column[rows] for column in self))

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
        solution = self.solve(rows)
        estimate, (verdict, second) = self.described(rows, solution), self.review(observed)
        # The published models are biased on real reads, and no amount of depth shows that as noise.
        profile, shares = self.profile(rows, solution.proportions), solution.proportions
        if isinstance(second, Estimate):
            estimate.more |= summarise(profile, shares - second.proportions)
            estimate.widen(second.more["ci_low"], second.more["ci_high"])
        elif second is None:
            estimate.more |= summarise(profile)
        else:
            bias, profile = second.bias_of(shares), profile.blurred(second.drift)
            estimate.more |= summarise(profile, bias, second.presence(profile.error))
            estimate.widen(*(np.clip(estimate.more[end] - bias, 0, 1) for end in ("ci_low", "ci_high")))
        return estimate.judged(verdict)

    def solve(self, rows: Likelihood, start: np.ndarray | None = None) -> Solution:
        return solve(rows.matrix, rows.weights, start, self.options.max_iterations)

    def described(self, rows: Likelihood, solution: Solution) -> Estimate:
        log_likelihood = rows.weights @ (np.log(rows.matrix @ solution.proportions) + rows.log_scale)
        return Estimate(
            solution.proportions,
            rows.weights.sum(),
            int(np.count_nonzero(np.bincount(rows.marker))),
            solution.converged,
            more={"iterations": solution.iterations, "log_likelihood": log_likelihood},
        )

    def profile(self, rows: Likelihood, proportions: np.ndarray) -> Profile:
        shared = self.check.levels.shared_noise(proportions)
        return Profile.of(rows.matrix, rows.weights, rows.marker, proportions, shared)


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
