"""Plots of results and atlases. Each returns a matplotlib Figure; write it with `savefig`."""

from distdeconv.plots.cohorts import composition, groups, roc
from distdeconv.plots.fits import against_truth, residuals, sample
from distdeconv.plots.markers import atlas, marker

__all__ = ["against_truth", "atlas", "composition", "groups", "marker", "residuals", "roc", "sample"]
