"""Which cell types stand out at each marker, as the atlas's own levels show it."""

import numpy as np
import pandas as pd

from distdeconv.models.levels import Levels

_TELLING = 0.4  # of the contrast of a type's best markers
_LEAST_PURE_CONTRAST = 0.5


class Marks:
    """`ordinary` and `outstanding` are (marker, cell_type) weights that average the two sides of a marker."""

    def __init__(self, levels: Levels) -> None:
        expected, types = levels.expected, np.arange(levels.expected.shape[1])
        n_known = (~np.isnan(expected)).sum(axis=1)
        # Most markers are unmethylated in their target, so a tie goes to the more methylated side.
        rank = np.maximum(n_known - levels.is_hyper, 0) // 2
        middle = np.nan_to_num(np.take_along_axis(np.sort(expected, axis=1), rank[:, None], axis=1))
        self.profiles = np.where(np.isnan(expected), middle, expected)
        gaps = np.abs(self.profiles - middle)
        gap, self.furthest = gaps.max(axis=1), gaps.argmax(axis=1)
        alike = gaps <= np.maximum(gap / 2, 0.1)[:, None]
        apart = ~alike | (self.furthest[:, None] == types)
        self.ordinary, self.outstanding = (side / side.sum(axis=1, keepdims=True) for side in (alike, apart))
        self.n_marked = apart.sum(axis=1)

        best = pd.Series(gap).groupby(self.furthest).transform("quantile", 0.95).to_numpy()
        self.telling = (gap >= _TELLING * best) & (gap > 0.02)
        self.quiet = ~self.telling & (n_known > 0)
        self.contrast = self.typical(gap)
        # Faint markers belong to a bulk tissue, in which only some of the cells carry them.
        self.is_bulk = self.contrast < _LEAST_PURE_CONTRAST

    def typical(self, values: np.ndarray) -> np.ndarray:
        """By cell type, the median over its telling markers; 0 if it has none."""
        medians = pd.Series(values[self.telling]).groupby(self.furthest[self.telling]).median()
        return np.asarray(medians.reindex(range(self.profiles.shape[1]), fill_value=0))
