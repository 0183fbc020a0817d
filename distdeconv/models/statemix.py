"""statemix: at each marker, a cell type is a mixture of read states."""

import numpy as np
import xarray as xr

from distdeconv.clipping import MarkerReads
from distdeconv.models.base import Estimate, Likelihood, require_data
from distdeconv.models.goodness import LEAST_UNEXPLAINED, Survey, Verdict
from distdeconv.models.observed import Observed
from distdeconv.models.read_level import ReadModel, Units
from distdeconv.models.solver import Solution
from distdeconv.models.state_bank import Bank, chances, fit_errors
from distdeconv.models.uncertainty import summarise
from distdeconv.options.models import ModelOptions

_MOST_ABSORBED = 0.75


class Statemix(ReadModel):
    """Its banks have one more cell type than the atlas: the last stands for any that the atlas lacks."""

    default_read_unit = "molecule"
    has_referee = False

    def __init__(self, atlas: xr.Dataset, options: ModelOptions) -> None:
        super().__init__(atlas, options)
        self.usable_markers = atlas["state_reads"].values.any(axis=0)
        self.n_types, has_own = atlas.sizes["cell_type"], atlas["profile_prior"].values > 0
        weights = atlas["state_weights"].values.transpose(1, 2, 0)
        shared = Bank(
            np.ascontiguousarray(atlas["theta"].values.T),
            np.zeros(len(has_own), np.int64),
            np.where(has_own, -1, np.arange(len(has_own))),
            np.ascontiguousarray(np.concatenate([weights, weights @ self.check.ordinary[..., None]], axis=2)),
        )
        self.banks = [shared, self._own_profiles(atlas, has_own)] if has_own.any() else [shared]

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
        units, survey = self.units(self.usable_reads(observed)), self.check.survey(observed)
        require_data(len(units.heads))
        errors = np.zeros(2) if survey.shares is None else self._errors(units.pieces, survey.shares)
        rows = self._rows(units, errors)
        estimate, start, verdict = None, None, self.check.decide(survey)
        if survey.shares is not None:
            telling = rows.take(self.check.telling[rows.marker])
            estimate, start, verdict = self._allowing_for_missing(telling, survey)
        if estimate is None:
            known = _known(rows)
            estimate = self._with_doubt(known, self.solve(known, start))
        estimate.more["call_error"] = errors.sum()
        return estimate.judged(verdict)

    def _allowing_for_missing(
        self, rows: Likelihood, survey: Survey
    ) -> tuple[Estimate | None, np.ndarray | None, Verdict]:
        """The estimate if a type is missing, else a start for the fit without one."""
        if not len(rows.weights):
            return None, None, Verdict()
        free = self.solve(rows)
        shares = free.proportions
        evidence = self.profile(rows, shares).presence()[-1] if shares[-1] >= LEAST_UNEXPLAINED else 0.0
        self.debug = (shares[-1], evidence)
        verdict = self.check.decide(survey._replace(shares=shares, evidence=evidence))
        if not verdict.cause:
            return None, shares[:-1] + shares[-1] / self.n_types, verdict
        estimate, rest = self._with_doubt(rows, free), 1 - verdict.unexplained
        if verdict.unexplained != shares[-1]:
            mixed = rest * rows.matrix[:, :-1] + verdict.unexplained * rows.matrix[:, -1:]
            estimate.proportions = rest * self.solve(rows._replace(matrix=mixed)).proportions
        # Cells that the atlas lacks may be part of a bulk tissue, so such a type gets its part of them.
        growth = np.where(self.check.is_bulk, 1 / max(rest, 1 - _MOST_ABSORBED), 1)
        estimate.proportions = estimate.proportions * growth
        estimate.widen(
            estimate.proportions, np.clip(estimate.more["ci_high"] * growth, estimate.proportions, 1)
        )
        return estimate, None, verdict

    def _with_doubt(self, rows: Likelihood, solution: Solution) -> Estimate:
        estimate, doubt = self.described(rows, solution), summarise(self.profile(rows, solution.proportions))
        estimate.proportions = solution.proportions[: self.n_types]
        estimate.more |= {name: values[: self.n_types] for name, values in doubt.items()}
        return estimate

    def _errors(self, pieces: MarkerReads, shares: np.ndarray) -> np.ndarray:
        """Where no type stands out, the rarer states are too poorly known to measure errors against."""
        return fit_errors(self.banks, pieces.take(self.check.telling[pieces.marker]), shares)

    def _rows(self, units: Units, errors: np.ndarray) -> Likelihood:
        return units.likelihood(*chances(self.banks, units.pieces, units.row_of, errors))


def _known(rows: Likelihood) -> Likelihood:
    return rows._replace(matrix=np.ascontiguousarray(rows.matrix[:, :-1]))
