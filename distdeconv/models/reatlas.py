"""ReAtlas: CelFiE-ISH, with the atlas refitted to the reference's counts and one sample's reads."""

import numpy as np
import xarray as xr

from distdeconv.accelerate import vector_kernel
from distdeconv.atlases.layout import sum_per_marker
from distdeconv.fragments import UNOBSERVED
from distdeconv.models.base import Estimate, Likelihood, Model, Referee, require_data
from distdeconv.models.categorical import call_counts
from distdeconv.models.joint_em import MAX_ITERATIONS, Fit, Shares, maximise
from distdeconv.models.observed import Observed
from distdeconv.models.read_level import Units, pattern_logs
from distdeconv.models.solver import information
from distdeconv.options.models import ModelOptions

_PSEUDOCOUNT = 0.001


class ReAtlas(Model):
    """Its profiles are (cpg, call, cell_type), the layout of `pattern_logs`."""

    def __init__(self, atlas: xr.Dataset, options: ModelOptions, referee: Referee) -> None:
        super().__init__(atlas, options, referee)
        counts = np.nan_to_num(call_counts(atlas["meth"], atlas["depth"])).transpose(1, 2, 0)
        # A CpG that is missing from any type is ignored in all, so that it favours none.
        self.usable = counts.any(axis=1).all(axis=1)
        self.usable_markers = sum_per_marker(self.usable.astype(float), self.n_cpgs) > 0
        self.reference = np.ascontiguousarray(
            counts + _PSEUDOCOUNT * (counts == 0).any(axis=1, keepdims=True)
        )

    def fit(self, observed: Observed) -> Estimate:
        assert observed.reads is not None
        reads = observed.reads.take(self.usable_markers[observed.reads.marker] & (observed.reads.count > 0))
        require_data(reads.n_rows)
        if self.options.read_unit == "molecule":
            units = Units(reads, np.flatnonzero(np.diff(reads.molecule, prepend=-1)))
        else:
            reads = reads.distinct()
            units = Units(reads, np.arange(reads.n_rows))
        sample, n_types = _Sample(self, units), self.reference.shape[2]
        start = np.full((1, n_types), 1 / n_types), self.reference / self.reference.sum(axis=1, keepdims=True)
        fit = maximise(sample, Fit(start), self.options.max_iterations or MAX_ITERATIONS)
        of_reference = np.vdot(self.reference, np.log(fit.shares[1]))
        return Estimate(
            fit.proportions[0],
            reads.count[units.heads].sum(),
            len(np.unique(reads.marker)),
            fit.converged,
            more={"iterations": fit.iterations, "log_likelihood": fit.log_likelihood - of_reference},
        )


class _Sample:
    """The joint EM's problem. A row of its likelihood is all the pieces of one molecule."""

    def __init__(self, model: ReAtlas, units: Units) -> None:
        self.reference, self.ignored = model.reference, np.flatnonzero(~model.usable)
        self.units, self.row_of = units, units.row_of

    def slopes(self, shares: Shares) -> tuple[float, Shares]:
        reads, proportions, table = self.units.pieces, shares[0][0], np.log(shares[1])
        value = np.vdot(self.reference, table)
        rows = self._rows(table)
        fitted = rows.matrix @ proportions
        value += rows.weights @ (np.log(fitted) + rows.log_scale)
        pull, counts = rows.weights / fitted, np.zeros_like(table)
        _add_to_calls(
            reads.cpg, reads.begin, reads.length, reads.calls, self.row_of, pull, rows.matrix, counts
        )
        counts[self.ignored] = 0
        counts *= proportions
        counts += self.reference
        return float(value), ((pull @ rows.matrix)[None], np.divide(counts, shares[1], out=counts))

    def information(self, shares: Shares) -> np.ndarray:
        rows = self._rows(np.log(shares[1]))
        return information(rows.matrix, rows.weights / (rows.matrix @ shares[0][0]) ** 2)[None]

    def _rows(self, table: np.ndarray) -> Likelihood:
        table[self.ignored] = 0
        return self.units.from_logs(pattern_logs(self.units.pieces, table))


@vector_kernel
def _add_to_calls(
    cpg: np.ndarray,
    begin: np.ndarray,
    length: np.ndarray,
    calls: np.ndarray,
    row_of: np.ndarray,
    weights: np.ndarray,
    matrix: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds each piece of read's weighted row of `matrix` to `out[cpg, call]`, for each of its calls."""
    for piece in range(len(cpg)):
        row = row_of[piece]
        weight = weights[row]
        for at in range(length[piece]):
            call, site = calls[begin[piece] + at], cpg[piece] + at
            if call != UNOBSERVED:
                for cell_type in range(out.shape[2]):
                    out[site, call, cell_type] += weight * matrix[row, cell_type]
