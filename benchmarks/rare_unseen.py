"""Four more rare events held out from tuning, from food safety, radio, chip design and fisheries.

A language model wrote them without sight of the library's code. Where a formula has a source, its docstring names it;
the distributions are plausible choices, not measurements. Run this module to compute each probability again, at two
resolutions, and to check the reference's method against plain sampling of the margin on an easier case.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks.rare_events import Rare
from benchmarks.smooth_formulas import Parameters, between, dimension, from_cube, gauss_rule, lognormal

COLDEST_GROWTH, LAG, HARMFUL = -1.2, 1.0, 7.0  # °C; decades of growth lost to the lag; log10 of cells a gram


def chilled_food(p: Parameters, harmful: float = HARMFUL) -> np.ndarray:
    """Decades below a harmful count of Listeria when a meal is eaten. Growth follows Ratkowsky and others (1982)."""
    decades_a_day = p["strain"] * np.maximum(p["fridge"] - COLDEST_GROWTH, 0) ** 2
    return harmful - np.log10(p["cells"]) - np.maximum(decades_a_day * p["days"] - LAG, 0)


NOISE, DECODABLE = 1.0, -3.0  # the unit of power; dB


def radio_link(p: Parameters, decodable: float = DECODABLE) -> np.ndarray:
    """The spare dB of signal over noise and six interferers, as four antennas add their Rayleigh-faded powers."""
    interference = np.sum(p["interferers"] * p["interferer_fading"], axis=1)
    return 10 * np.log10(p["signal"] * p["fading"].sum(axis=1) / (NOISE + interference)) - decodable


PERIOD, SETUP, HOLD = 1015.0, 40.0, 20.0  # picoseconds
LONG_PATHS = ("adder", "shifter", "bus")


def chip_timing(p: Parameters, period: float = PERIOD, hold: float = HOLD) -> np.ndarray:
    """The worst slack at a register, in ps: three paths can arrive too late, and one too early."""
    latest = np.max([p[path].sum(axis=1) for path in LONG_PATHS], axis=0)
    setup_slack = period + p["skew"] - SETUP - p["die"] * latest
    hold_slack = p["die"] * p["bypass"].sum(axis=1) - p["skew"] - hold
    return np.minimum(setup_slack, hold_slack)


YEARS, SURVIVAL, DEPLETED, REBUILT = 50, 0.9, 20.0, 24.0  # stocks are in thousands of tonnes


def recruits(spawners: np.ndarray) -> np.ndarray:
    """The median of a year's young fish, by the curve of Beverton and Holt (1957)."""
    return 0.27 * spawners / (1 + spawners / 120)


def fish_stock(p: Parameters, rebuilt: float = REBUILT) -> np.ndarray:
    """How far a depleted stock is above its goal after fifty years, each with its own harvest and breeding success."""
    stock = np.full(len(p["harvest"]), DEPLETED)
    for harvest, success in zip(p["harvest"].T, p["success"].T, strict=True):
        spawners = (1 - harvest) * stock
        stock = SURVIVAL * spawners + success * recruits(spawners)
    return stock - rebuilt


HARVEST, SUCCESS_SPREAD = (0.02, 0.13), 0.6

UNSEEN = {
    "Chilled food": Rare(
        chilled_food,
        {
            "cells": lognormal(0.05, 1.5),
            "strain": lognormal(0.003, 0.2),
            "fridge": stats.norm(5, 2),
            "days": stats.weibull_min(1.4, scale=3.5),
        },
        9.783e-7,
    ),
    "Radio link": Rare(
        radio_link,
        {
            "signal": lognormal(1500, 0.9),
            "fading": stats.expon(np.zeros(4)),
            "interferers": lognormal(np.array([2, 1.5, 1, 0.6, 0.4, 0.3]), 0.9),
            "interferer_fading": stats.expon(np.zeros(6)),
        },
        5.972e-8,
    ),
    "Chip timing": Rare(
        chip_timing,
        {
            "die": lognormal(1, 0.04),
            "skew": stats.norm(0, 10),
            "adder": lognormal(np.full(14, 48.0), 0.15),
            "shifter": lognormal(np.full(9, 72.0), 0.15),
            "bus": lognormal(np.full(5, 120.0), 0.15),
            "bypass": lognormal(np.full(3, 33.0), 0.15),
        },
        1.731e-9,  # the grid costs under 0.1%
    ),
    "Fish stock": Rare(
        fish_stock,
        {
            "harvest": between(np.full(YEARS, HARVEST[0]), HARVEST[1]),
            "success": lognormal(np.ones(YEARS), SUCCESS_SPREAD),
        },
        1.775e-4,  # the grid costs under 0.1%
    ),
}


def _food_probability(nodes: int, harmful: float = HARMFUL) -> float:
    """Integrate the chance that the meal is kept long enough, given the other three inputs."""
    laws = UNSEEN["Chilled food"].inputs
    (cells, a), (strain, b), (fridge, c) = (gauss_rule(laws[name], nodes) for name in ("cells", "strain", "fridge"))
    rates = np.outer(strain, np.maximum(fridge - COLDEST_GROWTH, 1e-9) ** 2)
    return float(a @ [b @ laws["days"].sf((harmful + LAG - np.log10(count)) / rates) @ c for count in cells])


def _radio_probability(nodes: int, decodable: float = DECODABLE) -> float:
    """A sum of four exponentials is below x when a Poisson count of mean x is four or more.

    Given the mean powers, the noise adds a Poisson number to that count, and each interferer a geometric one.
    """
    laws, counts, chances = UNSEEN["Radio link"].inputs, np.arange(4), []
    signals, weights = gauss_rule(laws["signal"], nodes)
    rules = [gauss_rule(lognormal(median, *laws["interferers"].args), nodes) for median in laws["interferers"].median()]
    for ratio in 10 ** (decodable / 10) / signals:
        parts = [w @ stats.geom.pmf(counts + 1, 1 / (1 + ratio * powers[:, None])) for powers, w in rules]
        chances.append(1 - reduce(np.convolve, parts, stats.poisson.pmf(counts, ratio * NOISE))[:4].sum())
    return float(weights @ chances)


def _timing_probability(cells: int, period: float = PERIOD, hold: float = HOLD) -> float:
    """Given the die and the skew the paths are independent, and each one's delay is a convolution of its gates'."""
    laws, step = UNSEEN["Chip timing"].inputs, 2 * PERIOD / cells
    (die, rows), (skew, columns) = (gauss_rule(laws[name], cells // 100) for name in ("die", "skew"))
    edges, chances = step * (np.arange(cells + 1) - 0.5), {}
    for path in (*LONG_PATHS, "bypass"):
        gates = -np.diff(laws[path].sf(edges[:, None]), axis=0).T
        mass = reduce(lambda a, b: np.convolve(a, b)[:cells], gates)
        if path == "bypass":
            chances[path] = np.interp((hold + skew) / die[:, None], edges[1:], mass.cumsum())
        else:
            allowed = (period - SETUP + skew) / die[:, None]
            chances[path] = np.interp(allowed, edges[:-1], mass[::-1].cumsum()[::-1])
    print("  by path:", *(f"{path} {rows @ chance @ columns:.2g}" for path, chance in chances.items()))
    return float(rows @ reduce(lambda a, b: a + b - a * b, chances.values()) @ columns)


def _stock_probability(cells: int, rebuilt: float = REBUILT) -> float:
    """Carry the distribution of the stock from year to year, on cells of equal width in its logarithm."""
    edges = rebuilt * np.exp(np.linspace(-3.5, 3.5, cells + 1))
    stocks = np.append(np.sqrt(edges[1:] * edges[:-1]), DEPLETED)[:, None]
    below: Any = 0.0
    for harvest, weight in zip(*gauss_rule(between(*HARVEST), 24), strict=True):
        spawners = (1 - harvest) * stocks
        needed = np.maximum(edges[1:-1] - SURVIVAL * spawners, 1e-300) / recruits(spawners)
        below += weight * special.ndtr(np.log(needed) / SUCCESS_SPREAD)
    moves = np.diff(below, prepend=0, append=1)
    return float(reduce(np.matmul, [moves[:-1]] * (YEARS - 1), moves[-1])[: cells // 2].sum())


def main() -> None:
    """Print each probability, its reference at two resolutions, and the check on an easier case."""
    references: dict[str, tuple[Callable[..., float], int, dict[str, float]]] = {
        "Chilled food": (_food_probability, 50, {"harmful": 1.5}),
        "Radio link": (_radio_probability, 40, {"decodable": 17.0}),
        "Chip timing": (_timing_probability, 8000, {"period": 820.0, "hold": 65.0}),
        "Fish stock": (_stock_probability, 1500, {"rebuilt": 45.0}),
    }
    for name, (reference, coarse, easier) in references.items():
        problem, rng = UNSEEN[name], np.random.default_rng(0)
        print(f"{name}: {problem.probability:.4g}; again {reference(coarse):.5g} and {reference(2 * coarse):.5g}")
        cubes = (rng.random((50_000, dimension(problem.inputs))) for _ in range(10))
        failed = np.concatenate([problem.margin(from_cube(problem.inputs, unit), **easier) < 0 for unit in cubes])
        print(f"  easier: {reference(coarse, **easier):.4g}; sampled {failed.mean():.4g} ± {stats.sem(failed):.1g}")


if __name__ == "__main__":
    main()
