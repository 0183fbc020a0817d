"""The one accelerated EM, for models whose parameters are all probability vectors.

The parameters are held as square roots. There a share of zero is an ordinary optimum rather than a wall, and
an EM step is the gradient times a known scale. That scale starts each limited-memory BFGS step, in the manner
of Jamshidian and Jennrich (1997). A step that does not raise the likelihood gives way to a plain EM step.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Shares = tuple[
    np.ndarray, np.ndarray
]  # proportions (sample, cell_type), and profiles with categories on axis 1
Objective = Callable[[Shares], tuple[float, Shares]]  # the log-likelihood and its partial derivatives

MAX_ITERATIONS = 20_000
_PLAIN_STEPS = 10  # before any leap, so that the fit climbs the same hill as plain EM
_CYCLE = 20
_GAIN_TOLERANCE = 1e-10
_MOVE_TOLERANCE = 1e-6
_GROWTH_TOLERANCE = (
    1e-4  # a share near zero that EM would still multiply is not at rest, however slow it moves
)
_ROUNDING = 1e-14
_MEMORY = 8
_LONGEST_LEAP = 0.1  # of any root
_TRIES = 4


class Fit(NamedTuple):
    shares: Shares
    log_likelihood: float
    iterations: int  # E-steps
    converged: bool


class _Point(NamedTuple):
    roots: np.ndarray
    shares: Shares
    value: float
    gradient: np.ndarray
    scale: np.ndarray  # `scale * gradient` is an EM step, to first order
    growth: float  # the largest factor by which EM would multiply a proportion


def maximise(objective: Objective, start: Shares, max_iterations: int) -> Fit:
    """Climb from `start`, whose two arrays each sum to 1 along axis 1 and hold no zero."""
    climb = _Climb(objective, start)
    mark, marked_at = climb.point, 0
    while climb.iterations < max_iterations:
        climb.advance(max_iterations)
        if climb.iterations >= marked_at + _CYCLE:
            if _is_at_rest(mark, climb.point):
                return Fit(climb.point.shares, climb.point.value, climb.iterations, True)
            mark, marked_at = climb.point, climb.iterations
    return Fit(climb.point.shares, climb.point.value, climb.iterations, False)


def _is_at_rest(before: _Point, after: _Point) -> bool:
    return bool(
        after.value - before.value <= _GAIN_TOLERANCE * abs(after.value)
        and np.abs(after.shares[0] - before.shares[0]).max() < _MOVE_TOLERANCE
        and after.growth < 1 + _GROWTH_TOLERANCE
    )


class _History:
    """The last few steps and what each did to the gradient. They only steer, so single precision will do."""

    def __init__(self, size: int) -> None:
        self.steps, self.changes = np.zeros((2, _MEMORY, size), np.float32)
        self.products = np.zeros((_MEMORY, _MEMORY))
        self.order: list[int] = []  # the rows in use, oldest first

    def add(self, before: _Point, after: _Point) -> None:
        row = self.order.pop(0) if len(self.order) == _MEMORY else min({*range(_MEMORY)} - {*self.order})
        np.subtract(after.roots, before.roots, out=self.steps[row])
        np.subtract(before.gradient, after.gradient, out=self.changes[row])
        self.products[:, row] = self.steps @ self.changes[row]
        if self.products[row, row] > 1e-30:
            self.order.append(row)

    def direction(self, point: _Point) -> np.ndarray:
        """The two loops of L-BFGS, as matrix products."""
        rows, last, weights = self.order, self.order[-1], np.zeros(_MEMORY, np.float32)
        upper = np.triu(self.products[np.ix_(rows, rows)])
        inverse, direction = np.linalg.inv(upper), point.gradient.astype(np.float32)
        weights[rows] = first = inverse @ (self.steps @ direction)[rows]
        direction -= weights @ self.changes
        direction *= point.scale
        direction *= float(upper[-1, -1] / (self.changes[last] @ (self.changes[last] * point.scale)))
        weights[rows] = (np.diag(upper) * first - (self.changes @ direction)[rows]) @ inverse
        direction += weights @ self.steps
        return direction.astype(float)


class _Climb:
    def __init__(self, objective: Objective, start: Shares) -> None:
        self.objective, self.shapes = objective, [part.shape for part in start]
        self.history = _History(sum(part.size for part in start))
        self.iterations = -1
        self.point = self._evaluate(np.sqrt(np.concatenate([part.ravel() for part in start])))

    def advance(self, max_iterations: int) -> None:
        before = self.point
        after = self._leap(max_iterations) if self.history.order and self.iterations >= _PLAIN_STEPS else None
        if after is None:
            if self.iterations >= max_iterations:
                return
            self.history.order.clear()
            after = self._evaluate(before.roots + before.scale * before.gradient)
        self.history.add(before, after)
        self.point = after

    def _leap(self, max_iterations: int) -> _Point | None:
        direction = self.history.direction(self.point)
        np.clip(direction, -_LONGEST_LEAP, _LONGEST_LEAP, out=direction)
        slope = direction @ self.point.gradient
        length = 1.0
        for _ in range(min(_TRIES, max_iterations - self.iterations) if slope > 0 else 0):
            trial = self._evaluate(self.point.roots + length * direction)
            gain = trial.value - self.point.value
            if gain >= 1e-4 * length * slope - _ROUNDING * abs(self.point.value):
                return trial
            length *= max(0.1, 0.5 * length * slope / (length * slope - gain))
        return None

    def _evaluate(self, roots: np.ndarray) -> _Point:
        """Scales `roots` in place, so that their squares are shares."""
        self.iterations += 1
        for part in self._parts(roots):
            part *= 1 / np.sqrt(_total(part, part))
        squares = np.square(roots)
        squares += 1e-100
        shares = self._parts(squares)
        value, slopes = self.objective(shares)
        gradient, scale = np.empty_like(roots), np.empty(len(roots), np.float32)
        expected = [_total(share, slope) for share, slope in zip(shares, slopes, strict=True)]
        for slope, total, own_gradient, own_scale in zip(
            slopes, expected, self._parts(gradient), self._parts(scale), strict=True
        ):
            np.subtract(slope, total, out=own_gradient)
            np.add(slope, total, out=own_scale)
        gradient *= roots
        gradient *= 2
        np.divide(0.5, scale, out=scale)
        return _Point(roots, shares, value, gradient, scale, (slopes[0] / expected[0]).max())

    def _parts(self, flat: np.ndarray) -> Shares:
        cut = math.prod(self.shapes[0])
        return flat[:cut].reshape(self.shapes[0]), flat[cut:].reshape(self.shapes[1])


def _total(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij...,ij...->i...", left, right)[:, None])
