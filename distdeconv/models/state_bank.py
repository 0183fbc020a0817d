"""statemix's probability of reads, given a sample's own rates of wrong calls, and the fit of those rates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distdeconv.accelerate import vector_kernel
from distdeconv.clipping import MarkerReads
from distdeconv.fragments import METHYLATED, UNOBSERVED

_ERROR_SPREAD = 0.02  # of the prior on each rate
_ERROR_RANGE = (-0.1, 0.25)
_NUDGE = 1e-5


class Bank(NamedTuple):
    """The states of some of the markers, and how each cell type mixes them."""

    theta: np.ndarray  # (cpg, state)
    shift: np.ndarray  # by marker, from the atlas's `cpg` to the rows of `theta`
    slot: np.ndarray  # by marker, its row of `weights`; -1 if it is not in this bank
    weights: np.ndarray  # (slot, state, cell_type)


def chances(
    banks: Sequence[Bank], pieces: MarkerReads, row_of: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's likelihoods (row, cell_type), a product over its pieces, and the log of their scale.

    `errors` are the chances that an unmethylated CpG reads as methylated and the reverse, beyond the atlas's.
    """
    n_rows = int(row_of[-1]) + 1 if len(row_of) else 0
    matrix, log_scale = np.ones((n_rows, banks[0].weights.shape[2])), np.zeros(n_rows)
    rows = pieces.marker, pieces.cpg, pieces.begin, pieces.length, pieces.calls
    for bank in banks:
        scratch = np.empty((2, max(bank.weights.shape[1:])))
        _multiply(*rows, row_of, *bank, errors, scratch[0], scratch[1], matrix, log_scale)
    return matrix, log_scale


def fit_errors(banks: Sequence[Bank], pieces: MarkerReads, proportions: np.ndarray) -> np.ndarray:
    """The most probable rates for a sample of these proportions, by Fisher scoring."""
    mixed = [bank._replace(weights=bank.weights @ proportions[:, None]) for bank in banks]
    row_of, errors, step, best = np.arange(pieces.n_rows), np.zeros(2), np.zeros(2), -np.inf

    def logs(at: np.ndarray) -> np.ndarray:
        return chances(mixed, pieces, row_of, at)[1]

    for _ in range(12):
        trial = np.clip(errors + step, *_ERROR_RANGE)
        here = logs(trial)
        value = pieces.count @ here - trial @ trial / (2 * _ERROR_SPREAD**2)
        if value < best:
            step /= 2
            continue
        scores = np.array([logs(trial + nudge) - here for nudge in _NUDGE * np.eye(2)]) / _NUDGE
        gradient = scores @ pieces.count - trial / _ERROR_SPREAD**2
        step = np.linalg.solve((scores * pieces.count) @ scores.T + np.eye(2) / _ERROR_SPREAD**2, gradient)
        if step @ gradient < 1 or value - best < 0.5:
            return np.asarray(np.clip(trial + step, *_ERROR_RANGE))
        errors, best = trial, value
    return errors


@vector_kernel
def _multiply(
    marker: np.ndarray,
    cpg: np.ndarray,
    begin: np.ndarray,
    length: np.ndarray,
    calls: np.ndarray,
    row_of: np.ndarray,
    theta: np.ndarray,
    shift: np.ndarray,
    slot: np.ndarray,
    weights: np.ndarray,
    errors: np.ndarray,
    by_state: np.ndarray,
    by_type: np.ndarray,
    out: np.ndarray,
    log_scale: np.ndarray,
) -> None:
    """Leaves each row that it touches with a sum of 1."""
    n_states, n_types = weights.shape[1:]
    for piece in range(len(marker)):
        row, mine = row_of[piece], slot[marker[piece]]
        if mine < 0:
            continue
        for state in range(n_states):
            by_state[state] = 1.0
        for at in range(length[piece]):
            call, site = calls[begin[piece] + at], np.uint64(cpg[piece] + shift[marker[piece]] + at)
            if call != UNOBSERVED:
                base, sign = (0.0, 1.0) if call == METHYLATED else (1.0, -1.0)
                for state in range(n_states):
                    usual = theta[site, state]
                    chance = usual + errors[0] * (1 - usual) - errors[1] * usual
                    # However clean a sample is, no call becomes impossible.
                    by_state[state] *= base + sign * min(max(chance, usual / 4), 0.75 + usual / 4)
            if at & 15 == 15:
                total = 0.0
                for state in range(n_states):
                    total += by_state[state]
                for state in range(n_states):
                    by_state[state] = by_state[state] / total + 1e-100
                log_scale[row] += np.log(total)
        for each in range(n_types):
            by_type[each] = 1e-200
        for state in range(n_states):
            chance = by_state[state]
            for each in range(n_types):
                by_type[each] += chance * weights[mine, state, each]
        total = 0.0
        for each in range(n_types):
            by_type[each] *= out[row, each]
            total += by_type[each]
        for each in range(n_types):
            out[row, each] = by_type[each] / total + 1e-100
        log_scale[row] += np.log(total)
