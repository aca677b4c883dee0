"""Split conformal prediction: a new run's error is equally likely to take any rank among n test runs' errors.

So it is below the k-th of them with probability k / (n + 1). Runs with importance weights count in proportion to those
(Tibshirani, Barber, Candès and Ramdas, 2019).
"""

import math

import numpy as np

ROUNDING = 1e-9


def require_enough(weights: np.ndarray, level: float) -> None:
    if not len(weights) or weights.sum() < (level - ROUNDING) * _with_new_run(weights):
        needed = math.ceil(level / (1 - level) - ROUNDING)
        raise ValueError(
            f"An interval at the level {level:g} needs at least {needed:,} test runs of equal weight, and this "
            f"surrogate has {len(weights):,}. Lower the level, or fit it to more solves. Runs in data can test it "
            "only if they were drawn from the problem's inputs."
        )


def bound(errors: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """For each column. It interpolates between two ranks, since the next whole one can overshoot by several points."""
    order = errors.argsort(0)
    shares, errors = weights[order].cumsum(0) / _with_new_run(weights), np.take_along_axis(errors, order, 0)
    return np.array([np.interp(level, *column) for column in zip(shares.T, errors.T, strict=True)])


def _with_new_run(weights: np.ndarray) -> float:
    """The total, with the weight that a draw from the inputs themselves has on average."""
    return weights.sum() + weights @ weights / weights.sum()
