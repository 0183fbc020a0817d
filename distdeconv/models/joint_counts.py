"""The joint fit of a cohort's counts: `counts[sample] ~ proportions[sample] @ profiles`.

The reference's counts are further data on the profiles. How the work is split depends only on the size of the
data, so a seed gives the same answer on any number of workers.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from distdeconv.cluster.jobs import Held, hold, map_tasks
from distdeconv.models.joint_em import MAX_ITERATIONS, Fit, Shares, maximise
from distdeconv.models.solver import information
from distdeconv.options.models import ModelOptions

BLOCK_CELLS = 1 << 22
FEWEST_BLOCK_SAMPLES = 64  # a block's reply is as large as the profiles, and must cost less than its work
_TILE_CELLS = 1 << 16  # stays in the CPU's cache
_FIRST_HEAT = 60  # steps


@dataclass(frozen=True)
class _Cohort:
    """One block is fitted where it is, and can travel whole to a restart. Several are held by the workers."""

    reference: np.ndarray
    blocks: list[np.ndarray]  # (sample, category and feature)
    held: Held | None

    def slopes(self, shares: Shares) -> tuple[float, Shares]:
        values, in_proportions, in_profiles = zip(*self._per_block(_expect, shares), strict=True)
        total = self.reference / shares[1]
        for part in in_profiles:
            total += part.reshape(total.shape)
        value = np.vdot(self.reference, np.log(shares[1])) + sum(values)
        return float(value), (np.concatenate(in_proportions), total)

    def information(self, shares: Shares) -> np.ndarray:
        return np.concatenate(self._per_block(_information, shares))

    def _per_block(self, function: Callable[..., Any], shares: Shares) -> list[Any]:
        proportions, profiles = shares[0], shares[1].reshape(len(self.reference), -1)
        if self.held is None:
            return [function(self.blocks[0], proportions, profiles)]
        cuts = np.cumsum([len(block) for block in self.blocks])[:-1]
        return self.held.map(function, np.split(proportions, cuts), profiles)


def fit_counts(counts: list[np.ndarray], reference: np.ndarray, options: ModelOptions) -> Fit:
    """`counts` are (category, feature). `reference` is (cell_type, category, feature), and holds no zero."""
    n_samples, n_types, limit = len(counts), len(reference), options.max_iterations or MAX_ITERATIONS
    starts = np.full((1, n_samples, n_types), 1 / n_types)
    if options.unknowns:
        rng = np.random.default_rng(options.seed)
        starts = rng.dirichlet(np.full(n_types, 2), (options.restarts, n_samples))
    profiles = reference / reference.sum(axis=1, keepdims=True)
    fits, blocks, heat = [Fit((start, profiles)) for start in starts], _in_blocks(counts), _FIRST_HEAT
    with threadpool_limits(1), ExitStack() as stack:
        held = stack.enter_context(hold("joint-em", blocks)) if len(blocks) > 1 else None
        cohort = _Cohort(reference, blocks, held)
        # A race: the better half goes on after each heat, and each heat ends at twice the steps of the last.
        while len(fits) > 1:
            if held is None:
                fits = map_tasks("restart", _run_heat, fits, cohort, min(heat, limit))
            else:
                fits = [_run_heat(fit, cohort, min(heat, limit)) for fit in fits]
            fits = sorted(fits, key=lambda fit: -fit.log_likelihood)[: len(fits) // 2]
            heat *= 2
        return maximise(cohort, fits[0], limit)


def _run_heat(fit: Fit, cohort: _Cohort, max_iterations: int) -> Fit:
    return maximise(cohort, fit, max_iterations)


def _in_blocks(counts: list[np.ndarray]) -> list[np.ndarray]:
    n_blocks = -(-len(counts) // max(FEWEST_BLOCK_SAMPLES, BLOCK_CELLS // counts[0].size))
    edges = np.linspace(0, len(counts), n_blocks + 1).astype(int)
    return [np.array(counts[start:end]).reshape(end - start, -1) for start, end in pairwise(edges)]


def _expect(
    counts: np.ndarray, proportions: np.ndarray, profiles: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """A block's log-likelihood, and its slopes in the proportions and in the profiles."""
    value, in_proportions, in_profiles = 0.0, np.zeros_like(proportions), np.empty_like(profiles)
    width = max(64, _TILE_CELLS // len(counts))
    for start in range(0, counts.shape[1], width):
        tile = slice(start, start + width)
        seen, fitted = counts[:, tile].astype(float), proportions @ profiles[:, tile]
        value += np.einsum(
            "ij,ij", seen, np.log(fitted)
        )  # BLAS would sum in an order that its threads decide
        seen /= fitted
        in_proportions += seen @ profiles[:, tile].T
        np.matmul(proportions.T, seen, out=in_profiles[:, tile])
    return value, in_proportions, in_profiles


def _information(counts: np.ndarray, proportions: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(profiles.T)
    return np.array(
        [
            information(rows, seen / (rows @ shares) ** 2)
            for seen, shares in zip(counts, proportions, strict=True)
        ]
    )
