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


class Review(NamedTuple):
    """Whether the atlas explains a sample, and a second opinion on its proportions."""

    verdict: Verdict
    second: Estimate | Regression | None


class Referee(NamedTuple):
    """Reviews samples for all the models of one atlas: by `expert` from whole reads, or else by levels."""

    check: FitCheck
    expert: "Model | None" = None

    def review(self, observed: Observed) -> Review:
        if self.expert is None or observed.reads is None:
            survey = self.check.survey(observed)
            return Review(self.check.decide(survey), survey.complete)
        second = self.expert.fit(observed)
        return Review(Verdict(second.poor_fit, second.more["unexplained"]), second)


class Model(ABC):
    def __init__(self, atlas: xr.Dataset, options: ModelOptions, referee: Referee) -> None:
        self.options, self.referee = options, referee
        self.n_cpgs: np.ndarray = atlas["n_cpgs"].values

    @abstractmethod
    def fit(self, observed: Observed) -> Estimate:
        """The model's own answer, for callers that need only the proportions."""

    def estimate(self, observed: Observed, review: Review | None = None) -> Estimate:
        """The fit with its verdict and its doubts. Several models of one referee can share a `review`."""
        return self.fit(observed).judged((review or self.referee.review(observed)).verdict)


class Likelihood(NamedTuple):
    """One row per distinct observation. Its true likelihoods are `matrix * exp(log_scale)`."""

    matrix: np.ndarray  # (row, cell_type)
    weights: np.ndarray
    marker: np.ndarray  # the row's first marker
    log_scale: np.ndarray

    def take(self, rows: np.ndarray) -> "Likelihood":
        return self if rows.all() else Likelihood(*(column[rows] for column in self))

    def described(self, solution: Solution) -> Estimate:
        log_likelihood = self.weights @ (np.log(self.matrix @ solution.proportions) + self.log_scale)
        return Estimate(
            solution.proportions,
            self.weights.sum(),
            int(np.count_nonzero(np.bincount(self.marker))),
            solution.converged,
            more={"iterations": solution.iterations, "log_likelihood": log_likelihood},
        )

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

    def fit(self, observed: Observed) -> Estimate:
        rows = self.likelihood(observed)
        return rows.described(self.solve(rows))

    def estimate(self, observed: Observed, review: Review | None = None) -> Estimate:
        rows = self.likelihood(observed)
        estimate = rows.described(self.solve(rows))
        verdict, second = review or self.referee.review(observed)
        # The published models are biased on real reads, and no amount of depth shows that as noise.
        profile, shares = self.profile(rows, estimate.proportions), estimate.proportions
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
        require_data(len(rows.weights))
        return solve(rows.matrix, rows.weights, start, self.options.max_iterations)

    def profile(self, rows: Likelihood, proportions: np.ndarray) -> Profile:
        shared = self.referee.check.levels.shared_noise(proportions)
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
