"""Eight Bayesian calibration problems from different fields, each in the style of someone who works there.

A language model wrote them without sight of the library's code. The data are synthetic: SciPy simulates them at
plausible true values, with noise from a generator seeded by the case's position. A case is fitted by
``calibrate(case.problem, case.data, **case.options)``, and `calibration_references` computes its posterior.

Lognormal noise has the output as its median. Negative binomial noise has the variance ``mean + mean**2 / scale``.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, optimize, special, stats

from nnmc_lib import ODE, Model

type Parameters = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """A problem whose inputs are the prior, the measurements, and the keyword arguments for `calibrate`."""

    problem: ODE | Model
    data: Any
    options: dict[str, Any]


def lognormal(median: float, sigma: float) -> Any:
    return stats.lognorm(sigma, scale=median)


def simulate(rhs: Callable[..., Any], initial: Any, times: np.ndarray, p: Parameters) -> np.ndarray:
    """The states at `times`, from time zero, by LSODA. Time is on the last axis."""
    tolerances = {"rtol": 1e-9, "atol": 1e-13, "mxstep": 20_000}
    return integrate.odeint(rhs, initial, np.r_[0, times], (p,), tfirst=True, **tolerances)[1:].T


PUMPED, WELL_DISTANCE = 790.0, 30.0  # m³ a day; m
READING_DAYS = np.geomspace(1, 800, 18) / 1440
AQUIFER = {"transmissivity": stats.loguniform(10, 1e4), "storativity": stats.loguniform(1e-6, 1e-2)}


def drawdown(p: Parameters) -> np.ndarray:
    """Metres by which the water falls in an observation well, by Theis's (1935) solution."""
    T, S = p["transmissivity"][:, None], p["storativity"][:, None]
    return PUMPED / (4 * np.pi * T) * special.exp1(WELL_DISTANCE**2 * S / (4 * T * READING_DAYS))


def pumping_test() -> Case:
    """Hydrogeology, 2 unknowns: a likelihood of the user's own, since the tape is sometimes misread."""
    errors = stats.t(3, scale=0.03)
    readings = drawdown({"transmissivity": np.array([460.0]), "storativity": np.array([1.8e-4])})[0]
    readings += errors.rvs(readings.size, random_state=np.random.default_rng(1))

    def log_likelihood(output: np.ndarray, p: Parameters) -> Any:
        return stats.t.logpdf(readings - output, 3, scale=0.03).sum(axis=-1)

    return Case(Model(drawdown, AQUIFER, vectorized=True), None, {"log_likelihood": log_likelihood})


DOSE, DOSE_HOURS = 250.0, (0.0, 12.0, 24.0)  # mg
BLOOD_HOURS = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 11.5, 13, 16, 23.5, 25, 26, 28, 32, 36, 42, 48])
PATIENT = {"ka": lognormal(0.5, 1), "ke": lognormal(0.25, 1), "V": lognormal(30, 0.8), "cv": lognormal(0.15, 0.5)}


def absorption(t: float, u: np.ndarray, p: Parameters) -> list[float]:
    gut, plasma = u
    return [-p["ka"] * gut, p["ka"] * gut - p["ke"] * plasma]


def swallow(u: np.ndarray, p: Parameters) -> list[float]:
    return [u[0] + DOSE, u[1]]


def bateman(p: Parameters) -> np.ndarray:
    """The concentration in closed form, as a sum over the doses. Parameters may be columns of samples."""
    elapsed = (np.maximum(BLOOD_HOURS - hour, 0) for hour in DOSE_HOURS)
    shape = sum(np.exp(-p["ke"] * t) - np.exp(-p["ka"] * t) for t in elapsed)
    return DOSE / p["V"] * p["ka"] / (p["ka"] - p["ke"]) * shape


def oral_doses() -> Case:
    """Pharmacokinetics, 4 unknowns: two modes, as absorption and elimination can swap if the volume makes up for it."""
    levels = bateman({"ka": 0.7, "ke": 0.15, "V": 50}) * np.random.default_rng(2).lognormal(0, 0.1, BLOOD_HOURS.size)
    levels[[5, 12]] = np.nan  # two tubes were spoilt
    problem = ODE(
        absorption,
        initial=[0, 0],
        t_end=48,
        inputs=PATIENT,
        times=BLOOD_HOURS,
        jumps=dict.fromkeys(DOSE_HOURS, swallow),
        output=lambda u, p: u[1] / p["V"],
    )
    return Case(problem, levels, {"noise": "lognormal", "scale": lambda p: p["cv"]})


ASSAY_SECONDS = np.geomspace(0.1, 1e4, 11)
RATE_CONSTANTS = {"k1": lognormal(0.1, 1.5), "k2": lognormal(1e7, 1.5), "k3": lognormal(3e4, 1.5)}


def robertson(t: float, y: np.ndarray, p: Parameters) -> np.ndarray:
    """Robertson's (1966) autocatalytic reaction."""
    r1, r2, r3 = p["k1"] * y[0], p["k2"] * y[1] ** 2, p["k3"] * y[1] * y[2]
    return np.array([r3 - r1, r1 - r2 - r3, r2])


def species(y: np.ndarray, p: Parameters) -> Parameters:
    return {"A": y[0], "B": y[1]}


def stiff_kinetics() -> Case:
    """Chemistry, 3 unknowns: a stiff system, with two measured species whose sizes are five decades apart."""
    rng, errors = np.random.default_rng(3), {"A": 0.01, "B": 2e-6}
    exact = species(simulate(robertson, [1, 0, 0], ASSAY_SECONDS, {"k1": 0.04, "k2": 3e7, "k3": 1e4}), {})
    assays = {name: rng.normal(exact[name], error) for name, error in errors.items()}
    assays["B"][1::2] = np.nan
    problem = ODE(robertson, [1.0, 0.0, 0.0], 1e4, RATE_CONSTANTS, times=ASSAY_SECONDS, output=species)
    return Case(problem, assays, {"noise": "normal", "scale": errors})


THICKNESS, DIFFUSIVITY, DARK_COUNTS = 0.018, 30.0, 12.0  # cm; cm² a second; counts a bin
BIN_SECONDS = np.linspace(5e-6, 1.5e-4, 30)
WAFER = {"bulk_lifetime": lognormal(8e-5, 1.2), "surface_velocity": lognormal(120, 1.2), "peak": lognormal(3000, 1)}


def luminescence(p: Parameters) -> list[float]:
    """Photons in each bin, from the slowest mode of the carriers' diffusion to the wafer's two faces."""
    biot = p["surface_velocity"] * THICKNESS / (2 * DIFFUSIVITY)
    root = optimize.brentq(lambda x: x * math.sin(x) - biot * math.cos(x), 0, math.pi / 2)
    rate = 1 / p["bulk_lifetime"] + DIFFUSIVITY * (2 * root / THICKNESS) ** 2
    return [DARK_COUNTS + p["peak"] * math.exp(-rate * t) for t in BIN_SECONDS]


def wafer_lifetime() -> Case:
    """Photovoltaics, 3 unknowns: only the sum of two rates is seen, so the ridge is thin and turns a right angle."""
    expected = luminescence({"bulk_lifetime": 6e-5, "surface_velocity": 200, "peak": 2000})
    problem = Model(luminescence, WAFER, cost=3e-5, times=BIN_SECONDS)
    return Case(problem, np.random.default_rng(4).poisson(expected), {"noise": "poisson"})


NIGHTS = np.sort(np.random.default_rng(50).uniform(-100, 100, 36))  # days from the middle of the season
ORBIT = {
    "period": stats.loguniform(2, 200),
    "K": stats.rayleigh(scale=20),
    "phase": stats.uniform(0, 2 * np.pi),
    "offset": stats.norm(0, 20),
}


def wobble(p: Parameters) -> np.ndarray:
    """A star's speed along the line of sight, in m/s, as a planet circles it."""
    angle = 2 * np.pi * np.outer(1 / p["period"], NIGHTS) + p["phase"][:, np.newaxis]
    return p["offset"][:, np.newaxis] + p["K"][:, np.newaxis] * np.sin(angle)


def exoplanet() -> Case:
    """Astronomy, 4 unknowns: the period is one narrow peak among many false ones, in a prior of two decades."""
    rng = np.random.default_rng(5)
    error_bars = rng.uniform(2, 5, NIGHTS.size)
    truth = {"period": 7.31, "K": 18.0, "phase": 2.4, "offset": -6.0}
    speeds = rng.normal(wobble({name: np.array([value]) for name, value in truth.items()})[0], error_bars)
    return Case(Model(wobble, ORBIT, vectorized=True), speeds, {"scale": error_bars})


TOWN, REPORT_DAYS = 50_000, np.arange(0, 141, 7)
EPIDEMIC = {
    "R0": lognormal(2, 0.3),
    "latent_days": stats.gamma(9, scale=1 / 3),
    "infectious_days": stats.gamma(10, scale=0.5),
    "seeded": lognormal(10, 1),
    "reported": stats.beta(2, 4),
    "dispersion": lognormal(10, 1),
}


def seir(t: float, state: np.ndarray, p: Parameters) -> list[float]:
    susceptible, exposed, infectious = state
    infections = p["R0"] / p["infectious_days"] * susceptible * infectious / TOWN
    onsets = exposed / p["latent_days"]
    return [-infections, infections - onsets, onsets - infectious / p["infectious_days"]]


def first_day(p: Parameters) -> list[float]:
    return [TOWN - p["seeded"], 0.0, p["seeded"]]


def weekly_cases(state: np.ndarray, p: Parameters) -> np.ndarray:
    """The week's reported onsets, and one case a week from other causes."""
    well = state[0] + state[1]
    return 1 + p["reported"] * (well[:-1] - well[1:])


def outbreak() -> Case:
    """Epidemiology, 6 unknowns: overdispersed weekly counts, with the dispersion fitted and one week unreported."""
    truth = {"R0": 2.2, "latent_days": 2.5, "infectious_days": 5.5, "seeded": 6, "reported": 0.25, "dispersion": 12}
    mean, k = weekly_cases(simulate(seir, first_day(truth), REPORT_DAYS, truth), truth), truth["dispersion"]
    cases = np.random.default_rng(6).negative_binomial(k, k / (k + mean)).astype(float)
    cases[8] = np.nan
    problem = ODE(seir, first_day, REPORT_DAYS[-1], EPIDEMIC, times=REPORT_DAYS, output=weekly_cases)
    return Case(problem, cases, {"noise": "negative binomial", "scale": lambda p: p["dispersion"]})


FEED_START, DILUTION, FEED_SUGAR = 10.0, 0.05, 80.0  # hours; an hour; g/L
BROTH_HOURS, BROTH = np.arange(1.0, 17), ("biomass", "sugar", "product")
CULTURE = {
    "mu_max": stats.uniform(0.1, 0.7),
    "Ks": lognormal(3, 0.5),
    "Yxs": stats.uniform(0.3, 0.35),
    "maintenance": stats.halfnorm(scale=0.05),
    "growth_linked": stats.halfnorm(scale=0.5),
    "resting": stats.halfnorm(scale=0.05),
    "X0": lognormal(0.3, 0.5),
    "S0": stats.norm(20, 2),
    "sd": stats.lognorm(0.7, scale=[0.3, 0.5, 0.1]),
}


def fermenter(t: float, c: np.ndarray, p: Parameters) -> np.ndarray:
    """Monod's growth, with Luedeking and Piret's product, in a batch that turns continuous."""
    X, S, P = c
    D = DILUTION if t > FEED_START else 0.0
    saturation = max(S, 0.0) / (p["Ks"] + max(S, 0.0))
    mu = p["mu_max"] * saturation
    dc = np.zeros(3)
    dc[0] = (mu - D) * X
    dc[1] = D * (FEED_SUGAR - S) - (mu / p["Yxs"] + p["maintenance"] * saturation) * X
    dc[2] = (p["growth_linked"] * mu + p["resting"]) * X - D * P
    return dc


def inoculum(p: Parameters) -> list[float]:
    return [p["X0"], p["S0"], 0.0]


def by_assay(rows: Any) -> Parameters:
    return {name: rows[i] for i, name in enumerate(BROTH)}


def fermentation() -> Case:
    """Bioprocess engineering, 11 unknowns: three assays, each with fitted noise, and bounded priors that matter."""
    truth = dict(zip(CULTURE, [0.45, 2.5, 0.48, 0.03, 0.3, 0.02, 0.25, 21.0, np.array([0.25, 0.6, 0.12])], strict=True))
    assays = np.random.default_rng(7).normal(simulate(fermenter, inoculum(truth), BROTH_HOURS, truth).T, truth["sd"]).T
    assays[2, ::2] = np.nan  # the product is assayed every other hour
    problem = ODE(fermenter, inoculum, 16, CULTURE, times=BROTH_HOURS, output=lambda c, p: by_assay(c))
    return Case(problem, by_assay(assays), {"noise": "normal", "scale": lambda p: by_assay(p["sd"])})


CELLS, CYCLES = 12, np.arange(0, 801, 100)
BATCH = {
    "capacity": stats.norm(3.0, 0.1),
    "capacity_spread": stats.halfnorm(scale=0.05),
    "fade": lognormal(0.1, 0.7),
    "fade_spread": stats.halfnorm(scale=0.3),
    "exponent": stats.uniform(0.3, 0.9),
    "noise": lognormal(0.02, 0.7),
    "z_capacity": stats.norm(np.zeros(CELLS), 1),
    "z_fade": stats.norm(np.zeros(CELLS), 1),
}


def capacities(p: Parameters) -> np.ndarray:
    """Ampere-hours for each sample, cell and check-up. `fade` is the typical share lost in 1,000 cycles."""
    fresh = p["capacity"][:, None] + p["capacity_spread"][:, None] * p["z_capacity"]
    fade = p["fade"][:, None] * np.exp(p["fade_spread"][:, None] * p["z_fade"])
    age = (CYCLES / 1000) ** p["exponent"][:, None]
    return fresh[:, :, None] * (1 - fade[:, :, None] * age[:, None, :])


def battery_batch() -> Case:
    """Battery testing, 30 unknowns: a hierarchy of twelve cells, of which four left the test early."""
    rng = np.random.default_rng(8)
    truth = dict(zip(BATCH, [3.05, 0.03, 0.14, 0.2, 0.6, 0.02, *rng.normal(size=(2, CELLS))], strict=True))
    measured = rng.normal(capacities({name: np.array([value]) for name, value in truth.items()})[0], truth["noise"])
    for cell, check_ups in {2: 3, 5: 6, 7: 2, 10: 5}.items():
        measured[cell, check_ups:] = np.nan
    return Case(Model(capacities, BATCH, vectorized=True), measured, {"scale": lambda p: p["noise"]})


CASES: dict[str, Callable[[], Case]] = {
    case.__name__: case
    for case in (
        pumping_test,
        oral_doses,
        stiff_kinetics,
        wafer_lifetime,
        exoplanet,
        outbreak,
        fermentation,
        battery_batch,
    )
}
