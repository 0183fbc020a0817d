"""statemix: at each marker, a cell type is a mixture of read states."""

import numpy as np
import xarray as xr

from distdeconv.atlases.layout import sum_per_marker
from distdeconv.models.base import Estimate, Likelihood, require_data
from distdeconv.models.goodness import LEAST_UNEXPLAINED, Survey
from distdeconv.models.kinship import restore_kinship
from distdeconv.models.observed import Observed
from distdeconv.models.read_level import ReadModel, Units
from distdeconv.models.solver import Solution
from distdeconv.models.state_bank import Bank, chances, fit_errors
from distdeconv.models.uncertainty import summarise
from distdeconv.options.models import ModelOptions

_LEAST_GAP = 0.2
_MOST_ABSORBED = 0.75


class Statemix(ReadModel):
    """Its banks have one more cell type than the atlas: the last stands for any that the atlas lacks."""

    default_read_unit = "molecule"
    has_referee = False

    def __init__(self, atlas: xr.Dataset, options: ModelOptions) -> None:
        super().__init__(atlas, options)
        self.usable_markers = atlas["state_reads"].values.any(axis=0)
        self.n_types, has_own = atlas.sizes["cell_type"], atlas["profile_prior"].values > 0
        weights, counts = (
            atlas[name].values.transpose(1, 2, 0) for name in ("state_weights", "state_counts")
        )
        weights = restore_kinship(weights, counts, self.check)
        shared = Bank(
            np.ascontiguousarray(atlas["theta"].values.T),
            np.zeros(len(has_own), np.int64),
            np.where(has_own, -1, np.arange(len(has_own))),
            np.ascontiguousarray(np.concatenate([weights, weights @ self.check.ordinary[..., None]], axis=2)),
        )
        self.banks = [shared, self._own_profiles(atlas, has_own)] if has_own.any() else [shared]
        # Where all types are alike, their small differences say more of the laboratory than of the cells.
        self.informative = self.check.telling | has_own | (_pattern_gap(shared, self.n_cpgs) > _LEAST_GAP)

    def _own_profiles(self, atlas: xr.Dataset, has_own: np.ndarray) -> Bank:
        """Here each cell type is a state of its own, as in CelFiE-ISH."""
        sizes, cpgs = self.n_cpgs * has_own, has_own.repeat(self.n_cpgs)
        meth, depth = (atlas[name].values[:, cpgs].T for name in ("meth", "depth"))
        pooled = (meth.sum(axis=1, keepdims=True) + 0.5) / (depth.sum(axis=1, keepdims=True) + 1)
        prior = atlas["profile_prior"].values.repeat(sizes)[:, None]
        theta = (meth + prior * pooled) / (depth + prior)
        missing = (theta * self.check.ordinary.repeat(sizes, axis=0)).sum(axis=1)
        return Bank(
            np.ascontiguousarray(np.column_stack([theta, missing])),
            np.cumsum(sizes - self.n_cpgs),
            has_own.astype(np.int64) - 1,
            np.eye(self.n_types + 1)[None],
        )

    def rows(self, units: Units) -> Likelihood:
        return _known(self._rows(units, np.zeros(2)))

    def estimate(self, observed: Observed) -> Estimate:
        reads, survey = self.usable_reads(observed), self.check.survey(observed)
        require_data(reads.n_rows)
        errors, pieces = np.zeros(2), reads
        if survey.shares is not None:
            pieces = reads.take(self.informative[reads.marker])
            # Where no type stands out, the rarer states are too poorly known to measure errors against.
            errors = fit_errors(self.banks, reads.take(self.check.telling[reads.marker]), survey.shares)
        estimate = self._fit(self._rows(self.units(pieces), errors), survey)
        units = self.units(reads, merge=False)
        estimate.reads_used = float(reads.count[units.heads].sum())
        estimate.markers_covered = np.count_nonzero(np.bincount(reads.marker))
        estimate.more["call_error"] = errors.sum()
        return estimate

    def _fit(self, rows: Likelihood, survey: Survey) -> Estimate:
        start, telling = None, rows.take(self.check.telling[rows.marker])
        if survey.shares is not None and len(telling.weights):
            free = self.solve(telling)
            shares, evidence = free.proportions, 0.0
            if shares[-1] >= LEAST_UNEXPLAINED:
                evidence = self.profile(telling, shares).presence()[-1]
            self.debug = (shares[-1], evidence)
            survey = survey._replace(shares=shares, evidence=evidence)
            if (verdict := self.check.decide(survey)).cause:
                return self._without_missing(telling, free, verdict.unexplained).judged(verdict)
            start = shares[:-1] + shares[-1] / self.n_types
        return self._complete(_known(rows), start).judged(self.check.decide(survey))

    def _complete(self, rows: Likelihood, start: np.ndarray | None) -> Estimate:
        """The atlas's types make up the whole sample."""
        solution = self.solve(rows, start)
        profile = self.profile(rows, solution.proportions)
        absent = profile.likely_absent()
        kept = ~absent & (solution.proportions > 0)
        if absent.any() and kept.any():
            shares = np.zeros(self.n_types)
            shares[kept] = self.solve(
                rows._replace(matrix=rows.matrix.compress(kept, axis=1)), solution.proportions[kept]
            ).proportions
            solution = solution._replace(proportions=shares)
        estimate = self.described(rows, solution)
        estimate.more |= summarise(profile)
        estimate.widen(solution.proportions, solution.proportions)
        return estimate

    def _without_missing(self, rows: Likelihood, free: Solution, unexplained: float) -> Estimate:
        """The proportions sum to less than 1. `free` is the fit in which the missing type is one more."""
        estimate, shares, rest = self.described(rows, free), free.proportions[:-1], 1 - unexplained
        doubt = summarise(self.profile(rows, free.proportions))
        estimate.more |= {name: values[:-1] for name, values in doubt.items()}
        if unexplained != free.proportions[-1]:
            mixed = rest * rows.matrix[:, :-1] + unexplained * rows.matrix[:, -1:]
            shares = rest * self.solve(rows._replace(matrix=mixed)).proportions
        # Cells that the atlas lacks may be part of a bulk tissue, so such a type gets its part of them.
        growth = np.where(self.check.is_bulk, 1 / max(rest, 1 - _MOST_ABSORBED), 1)
        estimate.proportions = shares * growth
        estimate.widen(estimate.proportions, np.clip(estimate.more["ci_high"] * growth, shares * growth, 1))
        return estimate

    def _rows(self, units: Units, errors: np.ndarray) -> Likelihood:
        return units.likelihood(*chances(self.banks, units.pieces, units.row_of, errors))


def _known(rows: Likelihood) -> Likelihood:
    return rows._replace(matrix=np.ascontiguousarray(rows.matrix[:, :-1]))


def _pattern_gap(bank: Bank, n_cpgs: np.ndarray) -> np.ndarray:
    """By marker, the largest root mean square by which a type's CpGs differ from the ordinary types'."""
    products = sum_per_marker(bank.theta[:, :, None] * bank.theta[:, None, :], n_cpgs, axis=0)
    apart = bank.weights - bank.weights[:, :, -1:]
    return np.sqrt(np.abs((apart * (products @ apart)).sum(axis=1)).max(axis=1) / np.maximum(n_cpgs, 1))
