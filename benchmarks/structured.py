"""Problems of many inputs whose outputs depend on few combinations of them, on which the networks were tuned.

Each is a black box that is said to take a second a solve.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from nnmc_lib import ODE, Model, solve


class Structured(NamedTuple):
    """A costly model, and the relative tolerance of its mean."""

    model: Model
    rtol: float
    is_ode: bool = False


def formula(function: Callable[[np.ndarray], np.ndarray], distribution: Any, rtol: float = 1e-3) -> Structured:
    return Structured(Model(lambda p: function(p["x"]), {"x": distribution}, vectorized=True, cost=1), rtol)


def black_box(ode: ODE, h: float, rtol: float = 1e-3) -> Structured:
    return Structured(Model(lambda p: solve(ode, p, h=h), ode.inputs, vectorized=True, cost=1), rtol, is_ode=True)


def normals(count: int) -> Any:
    return stats.norm(np.zeros(count))


def combinations(inputs: int, count: int) -> np.ndarray:
    return np.random.default_rng(inputs).standard_normal((inputs, count)) / inputs**0.5


def two_directions(x: np.ndarray) -> np.ndarray:
    z1, z2 = (x @ combinations(60, 2)).T
    return np.exp(0.4 * z1) * (2 + np.sin(1.5 * z2 + 0.5 * z1)) / (1 + 0.2 * z2**2)


def wavy_sum(x: np.ndarray) -> np.ndarray:
    k = np.arange(8)
    total = (np.sin((6 + 2 * k) * x + k) / (2 + k / 4)).sum(1)
    return 2 + np.sin(2 * total) + 0.3 * total**2


def better_of_two(x: np.ndarray) -> np.ndarray:
    """The better of two investments, with a soft floor."""
    return np.logaddexp.reduce(4 * np.c_[np.exp(0.5 * x @ combinations(200, 2)), np.ones(len(x))], axis=1) / 4


def oscillatory(x: np.ndarray) -> np.ndarray:
    return 2 + np.cos(1 + x @ np.linspace(0.5, 2, 25))


def shaken_oscillator() -> ODE:
    """A stiffening spring under a random force of 40 Fourier terms. The output is its energy at the end."""
    frequencies = 0.2 * np.arange(1, 21)

    def rhs(t: float, u: Any, p: Any) -> list[Any]:
        force = 0.1 * (p["a"] @ np.cos(frequencies * t) + p["b"] @ np.sin(frequencies * t))
        return [u[1], force - 0.4 * u[1] - u[0] - 0.1 * u[0] ** 3]

    energy = lambda u, p: u[1] ** 2 / 2 + u[0] ** 2 / 2 + 0.025 * u[0] ** 4
    return ODE(rhs, [0, 0], 4, {"a": normals(20), "b": normals(20)}, output=energy)


def transit_chain() -> ODE:
    """A dose passes 30 compartments, each with its own rate. The output is the amount in the last."""

    def rhs(t: float, u: Any, p: Any) -> Any:
        return -np.diff(p["k"] * u, prepend=0)

    return ODE(rhs, np.eye(30)[0], 34, {"k": stats.lognorm(np.full(30, 0.5))}, output=lambda u, p: u[-1])


def seasonal_growth() -> ODE:
    """Logistic growth at a rate that is drawn afresh for each of 50 weeks."""
    rhs = lambda t, u, p: (0.1 + 0.25 * p["weather"][min(int(t), 49)]) * u * (1 - u)
    return ODE(rhs, 0.01, 50, {"weather": normals(50)}, output=lambda u, p: u * (1 - u))


TUNED = {
    "two directions": formula(two_directions, normals(60)),
    "wavy sum": formula(wavy_sum, stats.uniform(np.zeros(8), 1)),
    "better of two": formula(better_of_two, normals(200)),
    "oscillatory": formula(oscillatory, stats.uniform(np.zeros(25), 1)),
    "shaken oscillator": black_box(shaken_oscillator(), 0.1),
    "transit chain": black_box(transit_chain(), 0.1),
    "seasonal growth": black_box(seasonal_growth(), 0.5),
}
