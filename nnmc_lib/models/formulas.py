"""One step of each method, for a block of samples on the last axis, with its error and the path within it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import RK45

from nnmc_lib.models.arrays import Array, library, loops
from nnmc_lib.models.linear import Slope, linearise
from nnmc_lib.models.sparsity import Band
from nnmc_lib.thesis.rk4 import rk4_step

# Steinebach's RODASP, which keeps its order on stiff problems with forcing. A row per stage after the first.
GAMMA, NODES, TIME_WEIGHTS = 0.25, (0.75, 0.21, 0.63, 1, 1), (-0.5, -0.023504, -0.0362, 0, 0)
LAST_ROW = (-7.170454962423024, -4.741636671481785, -16.31002631330971, -1.062004044111401)
STATE_WEIGHTS = (
    (3,),
    (1.831036793486759, 0.4955183967433795),
    (2.304376582692669, -0.05249275245743001, -1.176798761832782),
    LAST_ROW,
    (*LAST_ROW, 1),
)
SLOPE_WEIGHTS = (
    (-12,),
    (-8.791795173947035, -2.207865586973518),
    (10.81793056857153, 6.780270611428266, 19.53485944642410),
    (34.19095006749676, 15.49671153725963, 54.74760875964130, 14.16005392148534),
    (34.62605830930532, 15.30084976114473, 56.99955578662667, 18.40807009793095, -5.714285714285717),
)
# RK4's stages give a cubic within the step (Hairer, Norsett and Wanner, section II.6). A row per power.
RK4_WITHIN = ((1, 0, 0, 0), (-3 / 2, 1, 1, -1 / 2), (2 / 3, -2 / 3, -2 / 3, 2 / 3))
# Dormand and Prince's weights of the seven stages: for each stage's state, then the error, then the quartic's powers.
DP_NODES = np.r_[RK45.C, 1]
DP_WEIGHTS = np.vstack([np.pad(RK45.A, [(0, 0), (0, 2)]), np.r_[RK45.B, 0], RK45.E, RK45.P.T])
STABILITY_EDGE = 3.25  # of h times the largest rate, for Dormand and Prince's method (Hairer and Wanner, section IV.2)


class Step(NamedTuple):
    """The result of one step."""

    ahead: Array
    error: Array
    # The state at a share x of the step is the first state plus x, x^2, ... times these.
    powers: list[Array]
    stiff: Any = False  # whether stability, and not accuracy, limited it


def rk4(f: Slope, band: Band | None, t: Array, u: Array, h: Array) -> Step:
    """For steps that the user chose, so it has no estimate of its error."""
    stages: list[Array] = []
    ahead = rk4_step(lambda *at: stages.append(f(*at)) or stages[-1], t, u, h)  # type: ignore[func-returns-value]
    return Step(ahead, library(u).zeros_like(u), [h * _combine(weights, stages) for weights in RK4_WITHIN])


def dormand_prince(f: Slope, band: Band | None, t: Array, u: Array, h: Array) -> Step:
    """Explicit, and of order 5."""
    xp = library(u)

    def stage(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """A loop, so that ``f`` is compiled once and not seven times. ``sums`` gathers every weighted sum at once."""
        sums, last_two = carry
        slope = f(t + xp.asarray(DP_NODES)[index] * h, u + h * sums[index])
        return sums + xp.asarray(DP_WEIGHTS)[:, index, None, None] * slope, xp.stack([last_two[1], slope])

    sums = xp.zeros((len(DP_WEIGHTS), *u.shape))
    sums, last_two = loops(u).fori_loop(0, len(DP_NODES), stage, (sums, sums[:2]))
    before_last, last, error, *powers = h * sums[len(DP_NODES) - 2 :]
    # The last two stages are at the same time, so their differences show the largest rate.
    stiff = h * abs(last_two[1] - last_two[0]).max(0) > STABILITY_EDGE * abs(last - before_last).max(0)
    return Step(u + last, error, powers, stiff)


def rosenbrock(f: Slope, band: Band | None, t: Array, u: Array, h: Array) -> Step:
    """Linearly implicit, and of order 4."""
    rate, solve = linearise(f, band, t, u, h, 1 / (GAMMA * h))
    stages = [solve(f(t, u) + GAMMA * h * rate)]
    for node, weight, states, slopes in zip(NODES, TIME_WEIGHTS, STATE_WEIGHTS, SLOPE_WEIGHTS, strict=True):
        ahead = u + _combine(states, stages)
        stages.append(solve(f(t + node * h, ahead) + weight * h * rate + _combine(slopes, stages) / h))
    # A stiff slope is mostly noise, so the parabola within the step uses the first stage: gamma (h u' + gamma h^2 u'').
    change = ahead + stages[-1] - u
    linear = (stages[0] / GAMMA - 2 * GAMMA * change) / (1 - 2 * GAMMA)
    return Step(ahead + stages[-1], stages[-1], [linear, change - linear])


def _combine(weights: Any, stages: list[Array]) -> Any:
    return sum(weight * stage for weight, stage in zip(weights, stages, strict=False) if weight)


class Formula(NamedTuple):
    """A method, and what its controller needs to know."""

    step: Callable[..., Step]
    error_order: int  # the power of h in its estimate of the error
    most_steps: float  # in one stretch: a few seconds' worth, after which the solve counts as failed
    implicit: bool = False


RK4 = Formula(rk4, 1, float("inf"))
DORMAND_PRINCE, ROSENBROCK = Formula(dormand_prince, 5, 200_000), Formula(rosenbrock, 4, 50_000, implicit=True)
