"""statemix: at each marker, a cell type is a mixture of read states."""

import numpy as np
import xarray as xr

from distdeconv.models.base import Estimate, Likelihood, require_data
from distdeconv.models.goodness import LEAST_EVIDENCE, LEAST_UNEXPLAINED, Verdict
from distdeconv.models.observed import Observed
from distdeconv.models.read_level import ReadModel, Units
from distdeconv.models.solver import solve
from distdeconv.models.state_bank import Bank, chances, fit_errors
from distdeconv.models.uncertainty import summarise
from distdeconv.options.models import ModelOptions

_CELLS_FOR_ERRORS = 200_000  # pieces of reads × states: enough to fit the two rates


class Statemix(ReadModel):
    """Its banks have one more cell type than the atlas: the last stands for any that the atlas lacks."""

    default_read_unit = "molecule"
    has_referee = False

    def __init__(self, atlas: xr.Dataset, options: ModelOptions) -> None:
        super().__init__(atlas, options)
        self.usable_markers = atlas["state_reads"].values.any(axis=0)
        self.n_types, has_own = atlas.sizes["cell_type"], atlas["profile_prior"].values > 0
        weights = atlas["state_weights"].values.transpose(1, 2, 0)
        self.shared = Bank(
            np.ascontiguousarray(atlas["theta"].values.T),
            np.zeros(len(has_own), np.int64),
            np.where(has_own, -1, np.arange(len(has_own))),
            np.ascontiguousarray(np.concatenate([weights, weights @ self.check.ordinary[..., None]], axis=2)),
        )
        self.own = [self._own_profiles(atlas, has_own)] if has_own.any() else []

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
        return self._known(self._rows(units, np.zeros(2)))

    def estimate(self, observed: Observed) -> Estimate:
        units, verdict = self.units(self.usable_reads(observed)), self.check.verdict(observed)
        require_data(len(units.heads))
        start, errors = self._first_guess(units)
        everything = self._rows(units, errors, verdict.suspect)
        rows, solution = self._known(everything), None
        if not verdict.is_mismatch:
            part = everything.take((self.check.telling | self.check.markers_of(verdict.suspect))[rows.marker])
            if len(part.weights):
                fit = solve(
                    part.matrix, part.weights, np.append(start * 0.99, 0.01), self.options.max_iterations
                )
                share = fit.proportions[-1]
                self.debug = (share, self.profile(part, fit.proportions).presence()[-1], verdict)
                if (
                    share >= LEAST_UNEXPLAINED
                    and self.profile(part, fit.proportions).presence()[-1] > LEAST_EVIDENCE
                ):
                    rows, solution = part, fit
        if solution is None:
            solution = solve(rows.matrix, rows.weights, start, self.options.max_iterations)
            verdict = verdict if verdict.is_mismatch else Verdict()
        else:
            verdict = Verdict.missing(share, verdict.suspect)
        estimate = self.described(rows, solution)
        estimate.more |= {
            name: values[: self.n_types]
            for name, values in summarise(self.profile(rows, solution.proportions)).items()
        }
        estimate.proportions = solution.proportions[: self.n_types]
        estimate.more["call_error"] = errors.sum()
        return estimate.judged(verdict)

    def _first_guess(self, units: Units) -> tuple[np.ndarray, np.ndarray]:
        """Rough proportions, and the sample's rates of wrong calls."""
        rows = self.rows(units)
        start = solve(rows.matrix, rows.weights, max_iterations=2).proportions
        return start, fit_errors([self.shared, *self.own], units.pieces, np.append(start, 0))

    def _rows(self, units: Units, errors: np.ndarray, suspect: str = "") -> Likelihood:
        shared = self._with_suspect(suspect) if suspect else self.shared
        matrix, log_scale = chances([shared, *self.own], units.pieces, units.row_of, errors)
        return Likelihood(
            matrix, units.pieces.count[units.heads].astype(float), units.pieces.marker[units.heads], log_scale
        )

    def _known(self, rows: Likelihood) -> Likelihood:
        return rows._replace(matrix=np.ascontiguousarray(rows.matrix[:, : self.n_types]))

    def _with_suspect(self, suspect: str) -> Bank:
        """At its own markers, the missing type is mostly in a last state that is unlike the other types."""
        own = self.check.markers_of(suspect)
        contrary = np.where(self.check.background > 0.5, 0.04, 0.94).repeat(self.n_cpgs)
        weights = np.pad(self.shared.weights, ((0, 0), (0, 1), (0, 0)))
        weights[own, :, -1] *= 0.12
        weights[own, -1, -1] = 0.88
        return self.shared._replace(theta=np.column_stack([self.shared.theta, contrary]), weights=weights)
