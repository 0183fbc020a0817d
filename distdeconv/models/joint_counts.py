"""The joint fit of a cohort's counts: `counts[sample] ~ proportions[sample] @ profiles`.

The reference's counts are further data on the profiles. How the work is split depends only on the size of the
data, so a seed gives the same answer on any number of workers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from distdeconv.cluster.jobs import hold, map_tasks
from distdeconv.models.joint_em import MAX_ITERATIONS, Fit, Objective, Shares, maximise
from distdeconv.options.models import ModelOptions

BLOCK_CELLS = 1 << 22
_FEWEST_BLOCK_SAMPLES = (
    64  # a block sends back one array the size of the profiles; that must stay the lesser cost
)
_TILE_CELLS = 1 << 16  # stays in the CPU's cache
_FIRST_HEAT = 40  # steps


class _Expectation(NamedTuple):
    log_likelihood: float
    proportion_slopes: np.ndarray
    profile_slopes: np.ndarray


def fit_counts(counts: list[np.ndarray], reference: np.ndarray, options: ModelOptions) -> Fit:
    """`counts` are (category, feature). `reference` is (type, category, feature), unknowns too, with no zero."""
    limit, shape = options.max_iterations or MAX_ITERATIONS, (len(counts), len(reference))
    profiles = reference / reference.sum(axis=1, keepdims=True)
    starts = [np.full(shape, 1 / shape[1])]
    if options.unknowns:
        starts = list(
            np.random.default_rng(options.seed).dirichlet(np.full(shape[1], 2), (options.restarts, shape[0]))
        )
    fits = [Fit((start, profiles), -np.inf, 0, False) for start in starts]
    blocks, heat = _in_blocks(counts), _FIRST_HEAT
    with threadpool_limits(1), _objective(blocks, reference) as objective:
        # A race: the better half goes on after each heat, and the heats get longer.
        while len(fits) > 1:
            if len(blocks) == 1:
                fits = map_tasks("restart", _continue, fits, objective, heat, limit)
            else:
                fits = [_continue(fit, objective, heat, limit) for fit in fits]
            fits = sorted(fits, key=lambda fit: -fit.log_likelihood)[: len(fits) // 2]
            heat *= 2
        return _continue(fits[0], objective, limit, limit)


def _continue(fit: Fit, objective: Objective, steps: int, limit: int) -> Fit:
    if fit.converged or fit.iterations >= limit:
        return fit
    further = maximise(objective, fit.shares, min(steps, limit - fit.iterations))
    return further._replace(iterations=fit.iterations + further.iterations)


def _in_blocks(counts: list[np.ndarray]) -> list[np.ndarray]:
    n_blocks = -(-len(counts) // max(_FEWEST_BLOCK_SAMPLES, BLOCK_CELLS // counts[0].size))
    edges = np.linspace(0, len(counts), n_blocks + 1).astype(int)
    return [np.stack([each.ravel() for each in counts[start:end]]) for start, end in pairwise(edges)]


@contextmanager
def _objective(blocks: list[np.ndarray], reference: np.ndarray) -> Iterator[Objective]:
    """One block is fitted where it is, and can travel whole to a restart. Several stay on the workers."""
    if len(blocks) == 1:
        yield partial(_on_one_block, blocks[0], reference)
        return
    cuts = np.cumsum([len(block) for block in blocks])[:-1]
    with hold("joint-em", blocks) as held:
        yield lambda shares: _combined(
            held.map(_expect, np.split(shares[0], cuts), shares[1]), reference, shares
        )


def _on_one_block(counts: np.ndarray, reference: np.ndarray, shares: Shares) -> tuple[float, Shares]:
    return _combined([_expect(counts, *shares)], reference, shares)


def _combined(parts: list[_Expectation], reference: np.ndarray, shares: Shares) -> tuple[float, Shares]:
    value = np.vdot(reference, np.log(shares[1])) + sum(part.log_likelihood for part in parts)
    profile_slopes = reference / shares[1]
    for part in parts:
        profile_slopes += part.profile_slopes.reshape(reference.shape)
    return float(value), (np.concatenate([part.proportion_slopes for part in parts]), profile_slopes)


def _expect(counts: np.ndarray, proportions: np.ndarray, profiles: np.ndarray) -> _Expectation:
    """The E-step on one block of samples."""
    profiles = profiles.reshape(len(profiles), -1)
    value, proportion_slopes, profile_slopes = 0.0, np.zeros_like(proportions), np.empty_like(profiles)
    width = max(64, _TILE_CELLS // len(counts))
    for start in range(0, counts.shape[1], width):
        tile = slice(start, start + width)
        seen, fitted = counts[:, tile].astype(float), proportions @ profiles[:, tile]
        value += np.vdot(seen, np.log(fitted))
        seen /= fitted
        proportion_slopes += seen @ profiles[:, tile].T
        np.matmul(proportions.T, seen, out=profile_slopes[:, tile])
    return _Expectation(value, proportion_slopes, profile_slopes)
