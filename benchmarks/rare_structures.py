"""Four more rare events to tune on, of kinds that the first nine lack.

A language model wrote them without sight of the library's code. Where a model has a source, its docstring names it;
the distributions are plausible choices, not measurements. Run this module to compute each probability again, at two
resolutions, and to check the reference's method against plain sampling of the margin on an easier case.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks.rare_events import Rare, gumbel
from benchmarks.smooth_formulas import Parameters, between, dimension, from_cube, lognormal

CYCLES, CRITICAL_DEPTH = 1e6, 0.02  # metres


def fatigue_crack(p: Parameters, cycles: float = CYCLES) -> np.ndarray:
    """The cycles that a weld has to spare, as an edge crack grows by the law of Paris and Erdogan (1963), cubed."""
    rate = p["growth"] * (1.12 * p["stress_range"] * np.sqrt(np.pi)) ** 3
    return 2 * (p["flaw"] ** -0.5 - CRITICAL_DEPTH**-0.5) / rate - cycles


LENGTH, SWAY = 3.0, 0.08  # metres


def mast(p: Parameters, harsher: float = 1.0) -> np.ndarray:
    """The least of three margins of a tubular mast: its steel in MPa, its sway in metres and its anchors in kN."""
    wind = harsher * p["wind"]
    force = 0.5 * 1.25 * p["drag_area"] * wind**2
    inertia = np.pi * (p["diameter"] / 2) ** 3 * p["wall"]
    steel = p["yield"] - force * LENGTH * p["diameter"] / (2 * inertia) / 1e6
    sway = SWAY - force * LENGTH * (LENGTH**2 / (3 * p["modulus"] * inertia) + LENGTH / p["footing"])
    anchors = p["anchors"].sum(axis=1) - force * LENGTH / 0.3 / 1e3
    return np.minimum(np.minimum(steel, sway), anchors)


WIRES = 24


def wire_rope(p: Parameters, harsher: float = 1.0) -> np.ndarray:
    """The spare strength, in kN, of brittle wires that share a load equally as they break (Daniels, 1945)."""
    return np.max(np.sort(p["wires"], axis=1) * np.arange(WIRES, 0, -1), axis=1) - harsher * p["load"]


SEASON = np.cos(2 * np.pi * np.arange(120) / 12)
INFLOWS, INFLOW_SPREAD, DEMAND, CAPACITY = 10 * np.exp(0.5 * SEASON), 0.5, 9 - 2 * SEASON, 70.0


def reservoir(p: Parameters, capacity: float = CAPACITY) -> np.ndarray:
    """The lowest storage, in million m³, in ten years of months, from full. Excess spills, as in Moran (1954)."""
    storage = lowest = np.full(len(p["inflows"]), capacity)
    for inflow, demand in zip(p["inflows"].T, DEMAND, strict=True):
        storage = np.minimum(storage + inflow - demand, capacity)
        lowest = np.minimum(lowest, storage)
    return lowest


STRUCTURES = {
    "Fatigue crack": Rare(
        fatigue_crack,
        {
            "flaw": stats.expon(scale=1e-4),
            "growth": lognormal(5e-12, 0.35),
            "stress_range": stats.weibull_min(8, scale=60),
        },
        7.72238e-9,
    ),
    "Mast": Rare(
        mast,
        {
            "wind": gumbel(27, 3),
            "drag_area": between(1.1, 1.4),
            "diameter": stats.norm(0.14, 0.001),
            "wall": stats.norm(0.004, 0.0002),
            "yield": lognormal(185, 0.15),
            "modulus": stats.norm(2.1e11, 8e9),
            "footing": lognormal(1.5e6, 0.5),
            "anchors": stats.weibull_min(5, scale=np.full(2, 27.0)),
        },
        3.257e-7,
        0.003,
    ),
    "Wire rope": Rare(
        wire_rope, {"wires": stats.weibull_min(6, scale=np.full(WIRES, 10.0)), "load": stats.norm(92, 7)}, 8.78403e-8
    ),
    "Reservoir": Rare(reservoir, {"inflows": lognormal(INFLOWS, INFLOW_SPREAD)}, 1.428e-5),  # the grid costs under 0.1%
}


def _normal_grid(law: Any, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule for one input, over eight standard deviations each way in its normal score."""
    z, step = np.linspace(-8, 8, nodes, retstep=True)
    return np.where(z < 0, law.ppf(special.ndtr(z)), law.isf(special.ndtr(-z))), stats.norm.pdf(z) * step


def _crack_probability(nodes: int, cycles: float = CYCLES) -> float:
    """Integrate the chance of a flaw deep enough to fail, given the other two inputs."""
    laws = STRUCTURES["Fatigue crack"].inputs
    (growth, rows), (stress, columns) = (_normal_grid(laws[name], nodes) for name in ("growth", "stress_range"))
    rate = np.outer(growth, (1.12 * stress * np.sqrt(np.pi)) ** 3)
    return float(rows @ laws["flaw"].sf((cycles * rate / 2 + CRITICAL_DEPTH**-0.5) ** -2) @ columns)


def _mast_probability(power: int, harsher: float = 1.0) -> float:
    """Average the chance of a wind that breaks the weakest mode, over 16 scrambles of 2**power Sobol points.

    The normal scores of the footing and anchors are widened, and weighted back. This also prints the standard error
    and the share of the probability in which each mode is the first to fail.
    """
    laws = dict(STRUCTURES["Mast"].inputs)
    wind, parts = laws.pop("wind"), []
    widths = np.array([1, 1, 1, 1, 1, 1.7, 1.7, 1.7])
    for seed in range(16):
        unit = stats.qmc.Sobol(len(widths), bits=52, rng=seed).random_base2(power)
        z = np.clip(widths * special.ndtri(unit), -8, 8)
        p = from_cube(laws, special.ndtr(z))
        inertia = np.pi * (p["diameter"] / 2) ** 3 * p["wall"]
        forces = np.array(
            [
                2e6 * p["yield"] * inertia / (LENGTH * p["diameter"]),
                SWAY / (LENGTH**3 / (3 * p["modulus"] * inertia) + LENGTH**2 / p["footing"]),
                300 * p["anchors"].sum(axis=1) / LENGTH,
            ]
        )
        weights = np.prod(widths * np.exp(z**2 * (1 / widths**2 - 1) / 2), axis=1)
        chances = wind.sf(np.sqrt(forces.min(axis=0) / (0.625 * p["drag_area"])) / harsher)
        parts.append(np.bincount(forces.argmin(axis=0), weights * chances, 3) / 2**power)
    totals = np.sum(parts, axis=1)
    shares = np.mean(parts, axis=0) / totals.mean()
    print(f"  standard error {stats.sem(totals) / totals.mean():.2%}, shares {shares.round(2)}")
    return float(totals.mean())


def _rope_probability(nodes: int, harsher: float = 1.0) -> float:
    """Given the load, the rope fails if, for every k, at least k wires can't bear the load shared among WIRES - k + 1.

    The recursion carries the distribution of the number of wires below each of those rising thresholds.
    """
    laws, counts = STRUCTURES["Wire rope"].inputs, np.arange(WIRES + 1)
    loads, weights = _normal_grid(laws["load"], nodes)
    chances = []
    for load in harsher * loads:
        hazards = -laws["wires"].logsf(load / np.arange(WIRES, 0, -1))
        broken = np.eye(WIRES + 1)[0]
        for k, chance in enumerate(-np.expm1(-np.diff(hazards, prepend=0)), start=1):
            broken = broken @ stats.binom.pmf(counts - counts[:, None], WIRES - counts[:, None], chance)
            broken[:k] = 0
        chances.append(broken[-1])
    return float(weights @ chances)


def _reservoir_probability(cells: int, capacity: float = CAPACITY) -> float:
    """Carry the distribution of storage from month to month, on cells and an atom at full, and add up what runs dry."""
    edges = np.linspace(0, capacity, cells + 1)
    levels = np.append((edges[1:] + edges[:-1]) / 2, capacity)
    mass, dry = np.eye(cells + 1)[-1], 0.0
    below = [lognormal(INFLOWS[k], INFLOW_SPREAD).cdf(edges - levels[:, None] + DEMAND[k]) for k in range(12)]
    for month in range(len(INFLOWS)):
        cumulative = mass @ below[month % 12]
        dry, mass = dry + cumulative[0], np.diff(cumulative, append=mass.sum())
    return float(dry)


def main() -> None:
    """Print each probability, its reference at two resolutions, and the check on an easier case."""
    references: dict[str, tuple[Callable[..., float], int, int, dict[str, float]]] = {
        "Fatigue crack": (_crack_probability, 200, 400, {"cycles": 1e7}),
        "Mast": (_mast_probability, 12, 14, {"harsher": 2.0}),
        "Wire rope": (_rope_probability, 30, 60, {"harsher": 1.5}),
        "Reservoir": (_reservoir_probability, 400, 800, {"capacity": 45.0}),
    }
    for name, (reference, coarse, fine, easier) in references.items():
        problem = STRUCTURES[name]
        print(f"{name}: {problem.probability:.5g}; again {reference(coarse):.6g} and {reference(fine):.6g}")
        unit = np.random.default_rng(0).random((50_000, dimension(problem.inputs)))
        failed = problem.margin(from_cube(problem.inputs, unit), **easier) < 0
        print(f"  easier: {reference(coarse, **easier):.4g}; sampled {failed.mean():.4g} ± {stats.sem(failed):.1g}")


if __name__ == "__main__":
    main()
