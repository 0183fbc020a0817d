"""Intervals, tests of presence and detection limits, from any model's likelihood matrix.

Each type's profile likelihood is approximated by that of a Poisson count over a background, with the same
slope, curvature and skew. The atlas's error and the donor's traits are common to all reads at a marker,
so they show as scatter between markers; the likelihood ratio is divided by that dispersion.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from distdeconv.models.solver import information

_PRIOR_MARKERS = 6.0  # the expected dispersion counts as much as the scatter of this many markers
_SECTIONS = 32  # into which each round of the search for an interval's end cuts what is left
_RIDGE = 1.0  # a share is known to lie between 0 and 1, even if the reads say nothing


def on_simplex(precision: np.ndarray) -> np.ndarray:
    """The covariance of shares that have this precision and a fixed sum."""
    inverse = np.linalg.inv(precision + _RIDGE * np.eye(len(precision)))
    along = inverse.sum(axis=1)
    return np.asarray(inverse - np.outer(along, along) / along.sum())


class Profile(NamedTuple):
    """By cell type."""

    estimate: np.ndarray
    slope: np.ndarray  # of the fall in log-likelihood; above 0 only where the estimate is 0
    curvature: np.ndarray
    skew: np.ndarray
    dispersion: np.ndarray
    freedom: np.ndarray  # degrees of freedom of the dispersion

    @classmethod
    def of(
        cls,
        matrix: np.ndarray,
        weights: np.ndarray,
        marker: np.ndarray,
        estimate: np.ndarray,
        shared: np.ndarray,
    ) -> "Profile":
        """`shared` is, per marker, the variance expected of atlas and donor, as a share of one read's."""
        fitted, total = matrix @ estimate, weights.sum()
        slope = np.maximum(total - (weights / fitted) @ matrix, 0) * (estimate < 1e-6)
        # A type at 0 can move only as far as its slope allows.
        covariance = on_simplex(information(matrix, weights / fitted**2) + np.diag(slope**2))
        variance = np.maximum(np.diag(covariance), 1e-30)

        # How each row's likelihood changes as one type grows and the others give way.
        change = matrix @ (covariance / variance)
        change /= fitted[:, None]
        is_covered = np.bincount(marker) > 0
        covered, place = np.flatnonzero(is_covered), (np.cumsum(is_covered) - 1)[marker]
        by_marker = csc_array((weights, place, np.arange(len(weights) + 1)), (len(covered), len(weights)))
        reads, scores, squares = np.bincount(place, weights), by_marker @ change, change * change
        held = by_marker @ squares
        seen = held.sum(axis=0) + 1e-300
        change *= squares
        scores -= np.outer(reads / total, scores.sum(axis=0))

        leverage = held / seen
        scatter = (scores**2 / np.maximum(1 - leverage, 0.25) ** 2).sum(axis=0) / seen
        markers = np.clip(1 / ((leverage**2).sum(axis=0) + 1e-9) - 1, 0, len(covered) - 1)
        expected = 1 + (reads * shared[covered]) @ leverage
        dispersion = (markers * scatter + _PRIOR_MARKERS * expected) / (markers + _PRIOR_MARKERS)
        dispersion = np.maximum(dispersion, 1)
        # Only the part beyond the reads' own noise is uncertain.
        freedom = (markers + _PRIOR_MARKERS) / np.maximum(1 - 1 / dispersion, 0.01)
        curvature = np.maximum(1 / variance - slope**2, _RIDGE)
        return cls(estimate, slope, curvature, weights @ change / seen, dispersion, freedom)

    @property
    def error(self) -> np.ndarray:
        return np.asarray(np.sqrt(self.dispersion / (self.curvature + self.slope**2)))

    def blurred(self, error: np.ndarray) -> "Profile":
        """With a further standard error that the reads cannot show."""
        return self._replace(dispersion=self.dispersion * (1 + (error / self.error) ** 2))

    def distance(self, shares: np.ndarray) -> np.ndarray:
        """How many standard errors these shares lie from the estimate: the root of the likelihood ratio."""
        step = shares - self.estimate
        bend = np.maximum(self.skew * step, -1 + 1e-12)
        bend = np.where(np.abs(bend) < 1e-5, 1e-5, bend)
        fall = self.slope * np.abs(step) + self.curvature * step**2 * (bend - np.log1p(bend)) / bend**2
        return np.sqrt(2 * fall / self.dispersion)

    def interval(self) -> np.ndarray:
        """(2, cell_type): the ends of the 95% interval."""
        reach, inside = stdtrit(self.freedom, 0.975), self.estimate
        step, multiples = np.array([[0.0], [1.0]]) - inside, np.arange(1, _SECTIONS)[:, None, None]
        for _ in range(6):
            step /= _SECTIONS
            inside = inside + step * (self.distance(inside + multiples * step) < reach).sum(axis=0)
        ends = inside + step
        return np.asarray(np.where(ends < 1e-14, 0, np.where(ends > 1 - 1e-14, 1, ends)))

    def presence(self) -> np.ndarray:
        """Standard errors above 0."""
        return self.distance(np.zeros(len(self.estimate)))

    def likely_absent(self) -> np.ndarray:
        """Types with a small positive estimate that are more probably absent than present.

        Present types have flat Dirichlet shares. Half of the absent ones are estimated at 0, which tells how
        common absence is in this sample. A type that passes Akaike's criterion is never called absent.
        """
        evidence, n_types = np.minimum(self.presence(), 2), len(self.estimate)
        absent = min((2 * np.count_nonzero(self.estimate < 1e-9) + 1) / (n_types + 2), 0.5)
        error = self.estimate / np.maximum(evidence, 1e-300)
        odds = (n_types - 1) * error * np.sqrt(2 * np.pi) * np.exp(evidence**2 / 2) * ndtr(evidence)
        return np.asarray((self.estimate > 0) & (evidence**2 < 2) & (odds * (1 - absent) < absent))

    def null_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """The estimate's variance if the type is absent, and its growth with the type's share."""
        # If no read that the type would give was seen, the slope alone tells how many to expect.
        is_unseen = self.slope**2 > 9 * self.curvature
        skew = np.maximum(self.skew, self.slope * is_unseen)
        scale = self.dispersion / (self.curvature + self.slope * skew)
        return scale * np.maximum(1 - skew * self.estimate, 0), scale * skew


def summarise(
    profile: Profile, bias: np.ndarray | float = 0.0, most_evidence: np.ndarray | float = np.inf
) -> dict[str, np.ndarray]:
    """The variables of the result. `bias` is how far the model is thought to overstate each share."""
    (low, high), (at_zero, growth) = profile.interval(), profile.null_variance()
    evidence, excess = profile.presence(), np.maximum(bias, 0)
    evidence = evidence / np.hypot(1, excess * evidence / np.maximum(profile.estimate, 1e-100))
    # Currie's limit: the share that gives p < 0.05 in 95% of samples.
    z = ndtri(0.95)
    limit = z * (np.sqrt(at_zero) + np.sqrt(at_zero + excess**2)) + z**2 * growth - excess
    return {
        "ci_low": low,
        "ci_high": high,
        "p_present": np.where(
            profile.estimate > 1e-9, stdtr(profile.freedom, -np.minimum(evidence, most_evidence)), 1.0
        ),
        "detection_limit": np.minimum(limit, 1),
    }
