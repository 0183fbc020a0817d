"""statemix: at each marker, a cell type is a mixture of read states."""

import numpy as np
import xarray as xr

from distdeconv.atlases.layout import sum_per_marker
from distdeconv.models.base import Estimate, Likelihood, Referee, Review, require_data
from distdeconv.models.goodness import Survey, Verdict
from distdeconv.models.kinship import restore_kinship
from distdeconv.models.missing_type import fit_missing_type
from distdeconv.models.observed import Observed
from distdeconv.models.read_level import ReadModel, Units, at_markers
from distdeconv.models.solver import Solution, solve
from distdeconv.models.state_bank import Bank, chances, fit_errors
from distdeconv.models.uncertainty import summarise
from distdeconv.options.models import ModelOptions

_LEAST_GAP = 0.2  # in methylation per CpG, for a marker to be used though its mean tells no type apart
_SHARED_NOISE = 0.5  # of its bound: only the types that differ at a marker add to it
_MOST_ABSORBED = 0.75  # of a sample by bulk tissues; one that shows none of their markers stays unexplained


class Statemix(ReadModel):
    """Its banks have two more cell types than the atlas: a missing one if it is ordinary, and if marked."""

    default_read_unit = "molecule"

    def __init__(self, atlas: xr.Dataset, options: ModelOptions, referee: Referee) -> None:
        super().__init__(atlas, options, referee)
        self.check, self.marks = referee.check, referee.check.marks
        self.usable_markers = atlas["state_reads"].values.sum(axis=0) > 0
        self.n_types, has_own = atlas.sizes["cell_type"], atlas["profile_prior"].values > 0
        weights, counts = (
            atlas[name].values.transpose(1, 2, 0) for name in ("state_weights", "state_counts")
        )
        weights = restore_kinship(weights, counts, self.marks)
        sides = np.stack([self.marks.ordinary, self.marks.outstanding], axis=2)
        shared = Bank(
            np.ascontiguousarray(atlas["theta"].values.T),
            np.zeros(len(has_own), np.int64),
            np.where(has_own, -1, np.arange(len(has_own))),
            np.ascontiguousarray(np.concatenate([weights, weights @ sides], axis=2)),
        )
        self.banks = [shared, self._own_profiles(atlas, has_own, sides)] if has_own.any() else [shared]
        # Where all types are alike, their small differences say more of the laboratory than of the cells.
        self.informative = self.marks.telling | has_own | (_pattern_gap(shared, self.n_cpgs) > _LEAST_GAP)

    def _own_profiles(self, atlas: xr.Dataset, has_own: np.ndarray, sides: np.ndarray) -> Bank:
        """Here each cell type is a state of its own, as in CelFiE-ISH."""
        sizes, cpgs = self.n_cpgs * has_own, has_own.repeat(self.n_cpgs)
        meth, depth = (atlas[name].values[:, cpgs].T for name in ("meth", "depth"))
        pooled = (meth.sum(axis=1, keepdims=True) + 0.5) / (depth.sum(axis=1, keepdims=True) + 1)
        prior = atlas["profile_prior"].values.repeat(sizes)[:, None]
        theta = (meth + prior * pooled) / (depth + prior)
        missing = np.einsum("ct,cts->cs", theta, sides.repeat(sizes, axis=0))
        return Bank(
            np.ascontiguousarray(np.column_stack([theta, missing])),
            np.cumsum(sizes - self.n_cpgs),
            has_own.astype(np.int64) - 1,
            np.eye(self.n_types + 2)[None],
        )

    def rows(self, units: Units) -> Likelihood:
        return _known(self._rows(units, np.zeros(2)))

    def estimate(self, observed: Observed, review: Review | None = None) -> Estimate:
        """Its fit holds its own verdict and doubts, and may be what the review was made from."""
        if review and self.referee.expert is self and isinstance(review.second, Estimate):
            return review.second
        return self.fit(observed)

    def fit(self, observed: Observed) -> Estimate:
        reads, survey = self.usable_reads(observed), self.check.survey(observed)
        require_data(reads.n_rows)
        units = self.units(reads if survey.shares is None else at_markers(reads, self.informative))
        errors = np.zeros(2)
        rows = self._rows(units, errors)
        if survey.shares is None:
            estimate = self._complete(_known(rows), self.solve(_known(rows))).judged(
                self.check.decide(survey)
            )
        else:
            rough = solve(_known(rows).matrix, rows.weights, max_iterations=3).proportions
            # Where no type stands out, the rarer states are too poorly known to measure errors against.
            errors = fit_errors(self.banks, units.pieces, self.marks.telling, np.append(rough, [0, 0]))
            rows = self._rows(units, errors) if errors.any() else rows
            estimate = self._judge(rows, self.solve(_known(rows), rough), survey)
        estimate.reads_used = float(reads.count[self.units(reads, merge=False).heads].sum())
        estimate.markers_covered = reads.markers_covered
        estimate.more["call_error"] = errors.sum()
        return estimate

    def _judge(self, rows: Likelihood, solution: Solution, survey: Survey) -> Estimate:
        # Reads at one marker share the donor's traits, so that many are worth less than their number.
        reads = np.bincount(rows.marker, rows.weights, len(self.n_cpgs))
        shared = _SHARED_NOISE * self.check.levels.shared_noise(solution.proportions)
        weights = rows.weights * (self.marks.telling / (1 + reads * shared))[rows.marker]
        if not weights.any():
            return self._complete(_known(rows), solution).judged(Verdict())
        start = solution.proportions + 1e-4
        missing = fit_missing_type(rows.matrix, weights, rows.marker, self.marks.n_marked, start)
        verdict = self.check.decide(survey._replace(shares=missing.shares, evidence=missing.evidence))
        if not verdict.cause:
            return self._complete(_known(rows), solution).judged(verdict)
        rows.matrix[:, -2] = (missing.belief.T[rows.marker] * rows.matrix[:, -2:]).sum(axis=1)
        rows = rows._replace(matrix=rows.matrix[:, :-1]).take(weights > 0)
        return self._without_missing(rows, verdict.unexplained).judged(verdict)

    def _complete(self, rows: Likelihood, solution: Solution) -> Estimate:
        """The atlas's types make up the whole sample."""
        profile = self.profile(rows, solution.proportions)
        absent = profile.likely_absent()
        kept = ~absent & (solution.proportions > 0)
        if absent.any() and kept.any():
            shares = np.zeros(self.n_types)
            shares[kept] = self.solve(
                rows._replace(matrix=rows.matrix.compress(kept, axis=1)), solution.proportions[kept]
            ).proportions
            solution = solution._replace(proportions=shares)
        estimate = rows.described(solution)
        estimate.more |= summarise(profile)
        estimate.widen(solution.proportions, solution.proportions)
        return estimate

    def _without_missing(self, rows: Likelihood, unexplained: float) -> Estimate:
        """The missing type is the last of `rows`. The proportions sum to less than 1."""
        rest = max(1 - unexplained, 1e-6)
        mixed = rest * rows.matrix[:, :-1] + unexplained * rows.matrix[:, -1:]
        solution = self.solve(rows._replace(matrix=mixed))
        shares = rest * solution.proportions
        estimate = rows.described(solution._replace(proportions=np.append(shares, 1 - rest)))
        doubt = summarise(self.profile(rows, estimate.proportions))
        estimate.more |= {name: values[:-1] for name, values in doubt.items()}
        # Cells that the atlas lacks may be part of a bulk tissue, so such a type gets its part of them.
        growth = np.where(self.marks.is_bulk, 1 / max(rest, 1 - _MOST_ABSORBED), 1)
        estimate.proportions = shares * growth
        estimate.widen(estimate.proportions, np.clip(estimate.more["ci_high"] * growth, shares * growth, 1))
        return estimate

    def _rows(self, units: Units, errors: np.ndarray) -> Likelihood:
        return units.likelihood(*chances(self.banks, units.pieces, units.row_of, errors))


def _known(rows: Likelihood) -> Likelihood:
    """Without the two columns of a missing type."""
    return rows._replace(matrix=rows.matrix[:, :-2])


def _pattern_gap(bank: Bank, n_cpgs: np.ndarray) -> np.ndarray:
    """By marker, the largest root mean square by which a type's CpGs differ from the ordinary types'."""
    products = sum_per_marker(bank.theta[:, :, None] * bank.theta[:, None, :], n_cpgs, axis=0)
    apart = bank.weights - bank.weights[:, :, -2:-1]
    return np.sqrt(np.abs((apart * (products @ apart)).sum(axis=1)).max(axis=1) / np.maximum(n_cpgs, 1))
