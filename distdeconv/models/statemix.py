"""statemix: at each marker, a cell type is a mixture of read states."""

import numpy as np
import xarray as xr

from distdeconv.clipping import MarkerReads
from distdeconv.models.read_level import ReadModel, call_logs, pattern_logs
from distdeconv.options.models import ModelOptions


class Statemix(ReadModel):
    default_read_unit = "molecule"

    def __init__(self, atlas: xr.Dataset, options: ModelOptions) -> None:
        super().__init__(atlas, options)
        self.weights = np.ascontiguousarray(atlas["state_weights"].values.transpose(1, 0, 2))
        self.table = call_logs(atlas["theta"].values)
        self.usable_markers = atlas["state_reads"].values.any(axis=0)

    def log_likelihoods(self, reads: MarkerReads) -> np.ndarray:
        logs = pattern_logs(reads, self.table)
        scale = logs.max(axis=1, keepdims=True)
        mixed = np.einsum("rk,rtk->rt", np.exp(logs - scale), self.weights[reads.marker])
        return np.asarray(np.log(mixed + 1e-300) + scale)
