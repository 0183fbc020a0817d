"""Greedy A-optimal design: the markers that leave the least summed variance of the proportions."""

import numpy as np

_WORKING_SET = 1024


def choose(effects: np.ndarray, starts: np.ndarray, ends: np.ndarray, budget: int) -> np.ndarray:
    """Up to `budget` candidates, no two of which overlap, in the order of their choice. `starts` ascend.

    Candidate `i` measures `effects[i] @ proportions` with a variance of 1. Gains only shrink as the design
    grows, give or take, so the best few are followed exactly until the best of the others may have caught up.
    """
    chosen: list[int] = []
    first_near = np.searchsorted(np.maximum.accumulate(ends), starts, "right")
    end_near = np.searchsorted(starts, ends)
    is_free, covariance = np.ones(len(effects), bool), posterior(effects[:0])
    ceilings = np.full(len(effects), np.inf)
    while len(chosen) < budget and is_free.any():
        working, bar = _leaders(effects, np.flatnonzero(is_free), covariance, ceilings)
        own, before, best = effects[working], covariance.copy(), 0
        moved = own @ covariance
        while len(chosen) < budget:
            chosen.append(taken := working[best])
            near = slice(first_near[taken], end_near[taken])
            is_free[near] &= ends[near] <= starts[taken]
            step = moved[best] / np.sqrt(1 + own[best] @ moved[best])
            covariance -= np.outer(step, step)
            moved -= np.outer(own @ step, step)
            gains = np.where(is_free[working], _gains(own, moved), -1)
            best = int(gains.argmax())
            if gains[best] < bar:
                break
        # No vector is stretched more than this. A covariance has no spread along 1, hence the added constant.
        ceilings *= np.linalg.norm(np.linalg.solve(before + before.max(), covariance), 2) ** 2
    return np.array(chosen, np.int64)


def _leaders(
    effects: np.ndarray, free: np.ndarray, covariance: np.ndarray, ceilings: np.ndarray
) -> tuple[np.ndarray, float]:
    """The working set, best first, and the best gain outside it.

    `ceilings` bound the squared length of `effects @ covariance`, and so the gains. Only candidates that
    may lead are looked at, and their ceilings are made exact.
    """

    def best_among(candidates: np.ndarray) -> tuple[np.ndarray, float]:
        own = effects[candidates]
        moved = own @ covariance
        gains, ceilings[candidates] = _gains(own, moved), np.einsum("mt,mt->m", moved, moved)
        order = np.argsort(-gains, kind="stable")
        return candidates[order[:_WORKING_SET]], gains[order[_WORKING_SET:]].max(initial=0)

    likely = min(2 * _WORKING_SET, len(free))
    _, least = best_among(free[np.argpartition(ceilings[free], -likely)[-likely:]])
    return best_among(free[ceilings[free] >= least])


def posterior(effects: np.ndarray) -> np.ndarray:
    """The proportions' covariance after these measurements, from that of a uniformly random mixture."""
    n_types = effects.shape[1]
    centring = np.eye(n_types) - 1 / n_types
    centred = effects @ centring
    return (
        centring @ np.linalg.inv(centred.T @ centred + n_types * (n_types + 1) * np.eye(n_types)) @ centring
    )


def losses(effects: np.ndarray) -> np.ndarray:
    """(marker, cell_type): what each variance would gain without the marker, as a share of their sum."""
    covariance = posterior(effects)
    moved = effects @ covariance
    return moved**2 / (1 - (moved * effects).sum(axis=1, keepdims=True)) / np.trace(covariance)


def _gains(effects: np.ndarray, moved: np.ndarray) -> np.ndarray:
    return np.einsum("mt,mt->m", moved, moved) / (1 + np.einsum("mt,mt->m", moved, effects))
