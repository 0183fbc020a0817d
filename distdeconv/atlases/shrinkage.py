"""How far statemix trusts a donor's reads, and a cell type's own state weights."""

import numpy as np
from scipy.special import gammaln, softmax

from distdeconv.atlases.patterns import Patterns

USUAL_DONOR_VARIATION = 0.01
_PRIOR_PAIRS = 4  # the usual value counts as much as this many comparisons of donors

_CONCENTRATIONS = 4.0 ** np.arange(1, 6)
_ORDINARY = 0.85  # the share of types expected to be like the others at a marker
_FREE_READS = 0.25  # per state, for a type that is not


def donor_variation(patterns: Patterns) -> np.ndarray:
    """Per marker, the variance between donors of a type as a share of that between one donor's reads."""
    level = patterns.reads.n_meth / patterns.reads.n_observed
    reads, sums, squares = (patterns.per_marker(level**power) for power in range(3))
    firsts = np.flatnonzero(np.diff(patterns.type_of_source, prepend=-1))

    def by_type(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, firsts, axis=1)

    total, donors = np.maximum(by_type(reads), 1), by_type(np.sign(reads))
    explained, pairs = by_type(sums**2 / np.maximum(reads, 1)), np.maximum(donors - 1, 0)
    between = explained - by_type(sums) ** 2 / total
    within = (by_type(squares) - explained + 0.05) / np.maximum(total - donors, 1)
    expected = within * (by_type(reads) - by_type(reads**2) / total)
    measured = (between - pairs * within).sum(axis=1) / np.maximum(expected.sum(axis=1), 1e-9)
    # Comparisons of a few reads say little.
    evidence = (pairs * (total / (total + 30 * np.maximum(donors, 1))) ** 2).sum(axis=1)
    blended = (evidence * measured + _PRIOR_PAIRS * USUAL_DONOR_VARIATION) / (evidence + _PRIOR_PAIRS)
    return np.asarray(np.clip(blended, 0.001, 1))


def prior_reads(reads: np.ndarray, n_states: int) -> np.ndarray:
    """What to add to the expected `reads` (marker, cell_type, state) to make their shares posterior means.

    A type is either ordinary, with Dirichlet weights around those of the other ordinary types, or free. How
    tightly the ordinary ones cluster is learned at each marker.
    """
    counts = reads[..., :n_states]
    totals = counts.sum(axis=2, keepdims=True)
    free = np.log(1 - _ORDINARY) + _log_evidence(counts, np.full(n_states, _FREE_READS))
    centre = np.median((counts + _FREE_READS) / (totals + n_states * _FREE_READS), axis=1, keepdims=True)
    concentration = _CONCENTRATIONS[:, None, None, None]
    for last in (False, True):
        centre = centre / centre.sum(axis=2, keepdims=True)
        alike = np.log(_ORDINARY) + _log_evidence(counts, concentration * centre)
        either = np.logaddexp(alike, free)
        belief = softmax(either.sum(axis=2, keepdims=True), axis=0)
        pull = belief * np.exp(alike - either) / (totals + concentration)
        if not last:
            trust = (pull * concentration).sum(axis=0)
            trust /= trust.max(axis=1, keepdims=True) + 1e-300
            centre = (trust * counts).sum(axis=1, keepdims=True) + _FREE_READS
    free_pull = (belief * np.exp(free - either)).sum(axis=0) / (totals + n_states * _FREE_READS)
    prior = np.zeros(reads.shape)
    prior[..., :n_states] = (pull * concentration).sum(axis=0) * centre + free_pull * _FREE_READS
    return np.asarray(prior / (pull.sum(axis=0) + free_pull))


def _log_evidence(counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The Dirichlet-multinomial probability of each sequence of reads."""
    strength, totals = prior.sum(axis=-1, keepdims=True), counts.sum(axis=-1, keepdims=True)
    by_state = (gammaln(counts + prior) - gammaln(prior)).sum(axis=-1, keepdims=True)
    return np.asarray(by_state + gammaln(strength) - gammaln(totals + strength))
