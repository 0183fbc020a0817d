"""The rule of Loyfer et al. (2023): the gap between quantiles of the target's samples and of all others."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from distdeconv.reference.tallies import region_counts
from distdeconv.selection.candidates import Part
from distdeconv.selection.search import Search, hits, listed_once, quantile, rounded

_TARGET_QUANTILE, _OTHER_QUANTILE = 0.75, 0.025


def select(search: Search, parts: Sequence[Part]) -> pd.DataFrame:
    top, n_samples = search.top, len(search.reference.samples)
    return listed_once(search.best(parts, _score, n_samples, search.quotas(top)), top)


def _score(search: Search, starts: np.ndarray, ends: np.ndarray) -> list[pd.DataFrame]:
    settings, types = search.settings, search.reference.type_of_sample
    beta, depth = region_counts(search.reference, starts, ends, np.arange(len(types)))
    depth[depth < max(settings.min_depth, 1)] = np.nan
    beta /= depth
    varied = rounded(np.fmax.reduce(beta) - np.fmin.reduce(beta)) >= settings.min_difference
    beta, starts, ends = beta[:, varied], starts[varied], ends[varied]
    is_known = ~np.isnan(beta)
    values = np.where(is_known, beta, 0)

    def mean_of(samples: np.ndarray) -> np.ndarray:
        known = samples.astype(np.float32) @ known_as_numbers
        is_enough = rounded(1 - known.astype(float) / samples.sum()) <= rounded(settings.max_missing)
        return (samples @ values) / np.where(is_enough & (known > 0), known, np.nan)

    known_as_numbers = is_known.astype(np.float32)
    rivals: list[pd.DataFrame] = []  # types and groups: a region goes to the one with the widest gap
    pairs: list[pd.DataFrame] = []
    for at, contrast in enumerate(search.contrasts):
        inside, outside = contrast.target[types], contrast.others[types]
        target, other = mean_of(inside), mean_of(outside)
        found = rivals if (inside | outside).all() else pairs
        signs = {"hypo": [1], "hyper": [-1], "both": [1] if contrast.is_mirrored else [1, -1]}
        for sign in signs[settings.direction]:
            passing = np.flatnonzero(rounded(sign * (other - target)) >= max(settings.min_difference, 1e-9))
            signed = sign * beta[:, passing]
            gap = quantile(signed[outside], _OTHER_QUANTILE) - quantile(signed[inside], _TARGET_QUANTILE)
            passing, gap = passing[rounded(gap) >= 0], gap[rounded(gap) >= 0]
            means = {"target_meth": target[passing], "other_meth": other[passing]}
            found.append(hits(at, starts[passing], ends[passing], gap, sign < 0, **means))
    if not rivals:
        return pairs
    ranked = pd.concat(rivals).sort_values(["score", "is_hyper"], ascending=[False, True], kind="stable")
    return [ranked.drop_duplicates(["first", "stop"]), *pairs]
