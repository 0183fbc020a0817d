"""ReAtlas: CelFiE-ISH, with the atlas refitted to the reference's counts and one sample's reads."""

from functools import partial

import numpy as np
import xarray as xr

from distdeconv.accelerate import vector_kernel
from distdeconv.atlases.layout import sum_per_marker
from distdeconv.clipping import MarkerReads
from distdeconv.fragments import UNOBSERVED
from distdeconv.models.base import Estimate, Likelihood, Model, require_data
from distdeconv.models.categorical import call_counts
from distdeconv.models.joint_em import MAX_ITERATIONS, Shares, maximise
from distdeconv.models.observed import Observed
from distdeconv.models.read_level import pattern_logs
from distdeconv.options.models import ModelOptions

_PSEUDOCOUNT = 0.001


class ReAtlas(Model):
    """Its profiles are (cpg, call, cell_type), the layout of `pattern_logs`."""

    def __init__(self, atlas: xr.Dataset, options: ModelOptions) -> None:
        super().__init__(atlas, options)
        counts = np.nan_to_num(call_counts(atlas["meth"], atlas["depth"])).transpose(1, 2, 0)
        # A CpG that is missing from any type is ignored in all, so that it favours none.
        self.usable = counts.any(axis=1).all(axis=1)
        self.usable_markers = sum_per_marker(self.usable.astype(float), self.n_cpgs) > 0
        self.reference = np.ascontiguousarray(
            counts + _PSEUDOCOUNT * (counts == 0).any(axis=1, keepdims=True)
        )

    def estimate(self, observed: Observed) -> Estimate:
        assert observed.reads is not None
        reads = observed.reads.take(self.usable_markers[observed.reads.marker] & (observed.reads.count > 0))
        require_data(reads.n_rows)
        if self.options.read_unit != "molecule":
            reads = reads.distinct()
            reads = reads._replace(molecule=np.arange(reads.n_rows))
        n_types = self.reference.shape[2]
        start = np.full((1, n_types), 1 / n_types), self.reference / self.reference.sum(axis=1, keepdims=True)
        fit = maximise(partial(self._objective, reads), start, self.options.max_iterations or MAX_ITERATIONS)
        return Estimate(
            fit.shares[0][0],
            reads.count[np.diff(reads.molecule, prepend=-1) != 0].sum(),
            len(np.unique(reads.marker)),
            fit.converged,
            more={
                "iterations": fit.iterations,
                "log_likelihood": fit.log_likelihood - np.vdot(self.reference, np.log(fit.shares[1])),
            },
        )

    def _objective(self, reads: MarkerReads, shares: Shares) -> tuple[float, Shares]:
        (proportions,), table = shares[0], np.log(shares[1])
        value = np.vdot(self.reference, table)
        table[~self.usable] = 0
        is_head = np.diff(reads.molecule, prepend=-1) != 0
        logs = pattern_logs(reads, table)
        if not is_head.all():
            logs = np.add.reduceat(logs, np.flatnonzero(is_head), axis=0)
        rows = Likelihood.from_logs(logs, reads.count[is_head], reads.marker[is_head])
        fitted = rows.matrix @ proportions
        value += rows.weights @ (np.log(fitted) + rows.log_scale)
        pull, slopes = rows.weights / fitted, np.zeros_like(table)
        _add_to_calls(
            reads.cpg,
            reads.begin,
            reads.length,
            reads.calls,
            np.cumsum(is_head) - 1,
            pull,
            rows.matrix,
            slopes,
        )
        slopes[~self.usable] = 0
        slopes *= proportions
        slopes += self.reference
        slopes /= shares[1]
        return float(value), ((pull @ rows.matrix)[None], slopes)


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
