"""The posteriors of `calibration_problems`, computed without the library's solvers, priors or likelihoods.

Up to four unknowns, the trapezoidal rule runs on a grid about each mode, at two resolutions. Beyond that, NumPyro's
NUTS runs four chains on solvers written here, and importance sampling checks them. The method with more effective draws
gives the answer, and NUTS gives no evidence. The evidence includes all normalising constants.
Run this module, with the names of some cases or with none for all. A case is stored only if its `checks` pass.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS, init_to_median, util
from scipy import optimize, special, stats

from benchmarks import calibration_problems as cases
from benchmarks import harness
from benchmarks.calibration_problems import Parameters

jax.config.update("jax_enable_x64", True)

FILE = harness.RESULTS / "calibration_references.json"
STRETCH, CHUNK = 4.0, 50_000  # the grid widens from about this many standard deviations; nodes evaluated at once
CHAINS, WARM_UP, PROPOSALS = 4, 600, 500_000

type Reference = dict[str, Any]
type Density = Callable[[np.ndarray], tuple[np.ndarray, Parameters]]  # from rows of coordinates: its log, the inputs


def require(passed: Any, checks: dict[str, Any]) -> None:
    if not passed:
        raise RuntimeError(f"The reference hasn't converged: {checks}")


def log_prior(priors: Parameters, p: Parameters) -> np.ndarray:
    return sum(law.logpdf(p[name]) for name, law in priors.items())


def in_logs(priors: Parameters, log_likelihood: Callable[[Parameters], np.ndarray]) -> Density:
    """The unnormalised posterior density of the inputs' logarithms."""

    def density(x: np.ndarray) -> tuple[np.ndarray, Parameters]:
        p = dict(zip(priors, np.exp(x.T), strict=True))
        return log_likelihood(p) + log_prior(priors, p) + x.sum(axis=1), p

    return density


def on_grid(density: Density, centre: np.ndarray, covariance: np.ndarray, nodes: int, reach: float) -> Reference:
    """The trapezoidal rule in whitened coordinates, stretched by a sinh to take in long tails."""
    axis, step = np.linspace(-reach, reach, nodes, retstep=True)
    u = np.stack(np.meshgrid(*[axis] * len(centre)), axis=-1).reshape(-1, len(centre))
    factor = np.linalg.cholesky(covariance)
    x = centre + STRETCH * np.sinh(u / STRETCH) @ factor.T
    logs, inputs = zip(*map(density, np.array_split(x, 1 + len(x) // CHUNK)), strict=True)
    logs = np.concatenate(logs) + np.log(step * np.cosh(u / STRETCH) * np.diag(factor)).sum(axis=1)
    weights, values = special.softmax(logs), np.hstack([list(p.values()) for p in inputs])
    return {
        "log_evidence": special.logsumexp(logs),
        "first": values @ weights,
        "second": values**2 @ weights,
        "edge": weights[np.abs(u).max(axis=1) == reach].sum(),
        "shape": (weights @ x, np.cov(x.T, aweights=weights, ddof=0)),
    }


def laplace(density: Density, start: np.ndarray, step: float = 1e-3) -> tuple[np.ndarray, np.ndarray]:
    """The mode near `start`, and the inverse of the Hessian there, by central differences."""
    cost = lambda x: -density(x[None])[0][0]
    mode = optimize.minimize(cost, start, method="Nelder-Mead", options={"maxfev": 3000}).x
    slope = lambda x, a: cost(x + a) - cost(x - a)
    steps = step * np.eye(len(mode))
    hessian = [[(slope(mode + b, a) - slope(mode - b, a)) / (2 * step) ** 2 for a in steps] for b in steps]
    return mode, np.linalg.inv(hessian)


def quadrature(names: Any, modes: list[tuple[Density, Any]], nodes: tuple[int, int], reach: float = 7) -> Reference:
    """Sum over the modes, each a density and a start. The coarse grid's moments place the fine one."""
    coarse = [on_grid(density, *laplace(density, np.array(start)), nodes[0], reach) for density, start in modes]
    fine = [on_grid(mode[0], *grid["shape"], nodes[1], reach) for mode, grid in zip(modes, coarse, strict=True)]

    def combined(grids: list[Reference]) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        logs = [grid["log_evidence"] for grid in grids]
        shares = special.softmax(logs)
        first, second = (shares @ np.array([grid[key] for grid in grids]) for key in ("first", "second"))
        return first, np.sqrt(second - first**2), special.logsumexp(logs), shares

    (mean, sd, log_evidence, shares), before = combined(fine), combined(coarse)
    checks = {
        "change in sds": np.max(np.abs([mean - before[0], sd - before[1]]) / sd),
        "change in log evidence": abs(log_evidence - before[2]),
        "mass on the edge": max(grid["edge"] for grid in fine),
    }
    require(max(checks.values()) < 2e-3, checks)
    return {
        "mean": dict(zip(names, mean, strict=True)),
        "sd": dict(zip(names, sd, strict=True)),
        "log_evidence": log_evidence,
        "mode_weights": shares.tolist(),
        "method": "quadrature",
        "checks": checks,
    }


def pumping_test() -> Reference:
    log_likelihood = cases.pumping_test().options["log_likelihood"]
    density = in_logs(cases.AQUIFER, lambda p: log_likelihood(cases.drawdown(p), p))
    return quadrature(cases.AQUIFER, [(density, np.log([400, 2e-4]))], (101, 201), reach=10)


def oral_doses() -> Reference:
    """One grid for each side of ka = ke."""
    levels = cases.oral_doses().data
    seen = np.isfinite(levels)

    def log_likelihood(sign: int, p: Parameters) -> np.ndarray:
        median = cases.bateman({name: value[:, None] for name, value in p.items()})[:, seen]
        logs = stats.norm.logpdf(np.log(levels[seen] / median), 0, p["cv"][:, None]) - np.log(levels[seen])
        return np.where(sign * (p["ka"] - p["ke"]) > 0, logs.sum(axis=1), -np.inf)

    starts = {1: [0.7, 0.15, 50, 0.1], -1: [0.15, 0.7, 11, 0.1]}
    modes = [(in_logs(cases.PATIENT, partial(log_likelihood, sign)), np.log(start)) for sign, start in starts.items()]
    return quadrature(cases.PATIENT, modes, (25, 33))


def stiff_kinetics() -> Reference:
    case = cases.stiff_kinetics()

    def one(*constants: float) -> float:
        p = dict(zip(cases.RATE_CONSTANTS, constants, strict=True))
        exact = cases.species(cases.simulate(cases.robertson, [1, 0, 0], cases.ASSAY_SECONDS, p), p)
        logs = {name: stats.norm.logpdf(case.data[name], exact[name], sd) for name, sd in case.options["scale"].items()}
        return sum(logs[name][np.isfinite(assay)].sum() for name, assay in case.data.items())

    density = in_logs(cases.RATE_CONSTANTS, lambda p: np.vectorize(one)(*p.values()))
    return quadrature(cases.RATE_CONSTANTS, [(density, np.log([0.04, 3e7, 1e4]))], (13, 17), reach=5.5)


def wafer_lifetime() -> Reference:
    """The ridge is straight in the log of the total rate and the logit of the bulk's share of it."""
    counts = cases.wafer_lifetime().data

    def density(x: np.ndarray) -> tuple[np.ndarray, Parameters]:
        rate, logit, peak = np.exp(x[:, 0]), x[:, 1], np.exp(x[:, 2])
        root = cases.THICKNESS / 2 * np.sqrt(rate * special.expit(-logit) / cases.DIFFUSIVITY)
        velocity = 2 * cases.DIFFUSIVITY / cases.THICKNESS * root * np.tan(root)
        p = {"bulk_lifetime": 1 / (rate * special.expit(logit)), "surface_velocity": velocity, "peak": peak}
        jacobian = p["bulk_lifetime"] * velocity * peak * (0.5 + root / np.sin(2 * root))
        expected = cases.DARK_COUNTS + peak[:, None] * np.exp(-np.outer(rate, cases.BIN_SECONDS))
        return stats.poisson.logpmf(counts, expected).sum(axis=1) + log_prior(cases.WAFER, p) + np.log(jacobian), p

    return quadrature(cases.WAFER, [(density, [np.log(4e4), 0.5, np.log(2000)])], (45, 71))


def exoplanet() -> Reference:
    """A grid about the highest peak, checked by the evidence of all periods.

    A Rayleigh amplitude with a uniform phase is a pair of normal coefficients, so all but the period integrate exactly.
    """
    case = cases.exoplanet()
    speeds, errors = case.data, case.options["scale"]

    def density(x: np.ndarray) -> tuple[np.ndarray, Parameters]:
        p = dict(zip(cases.ORBIT, x.T, strict=True))
        return stats.norm.logpdf(speeds, cases.wobble(p), errors).sum(axis=1) + log_prior(cases.ORBIT, p), p

    shortest, longest = cases.ORBIT["period"].support()
    frequency, step = np.linspace(1 / longest, 1 / shortest, 50_001, retstep=True)
    angle = 2 * np.pi * np.outer(frequency, cases.NIGHTS)
    spreads = np.array([cases.ORBIT["K"].kwds["scale"]] * 2 + [cases.ORBIT["offset"].std()])
    design = np.stack([np.sin(angle), np.cos(angle), np.ones_like(angle)], axis=-1) * spreads / errors[:, None]
    precision, pull = np.eye(3) + design.mT @ design, design.mT @ (speeds / errors)
    fit = np.linalg.solve(precision, pull[..., None])[..., 0]
    logs = stats.norm.logpdf(speeds, 0, errors).sum() + (np.vecdot(pull, fit) - np.linalg.slogdet(precision)[1]) / 2
    logs += cases.ORBIT["period"].logpdf(1 / frequency) + np.log(step / frequency**2)
    sine, cosine, offset = fit[logs.argmax()] * spreads
    start = [1 / frequency[logs.argmax()], np.hypot(sine, cosine), np.arctan2(cosine, sine) % (2 * np.pi), offset]
    reference = quadrature(cases.ORBIT, [(density, start)], (17, 23), reach=6)
    gap = abs(special.logsumexp(logs) - reference["log_evidence"])
    reference["checks"]["gap to the log evidence of all periods"] = gap
    require(gap < 1e-4, reference["checks"])
    return reference


def translated(law: Any) -> dist.Distribution:
    """NumPyro's own distribution for a frozen SciPy one."""
    shapes, low, scale = jax.tree.map(np.asarray, law.dist._parse_args(*law.args, **law.kwds))
    return {
        "norm": lambda: dist.Normal(low, scale),
        "uniform": lambda: dist.Uniform(low, low + scale),
        "halfnorm": lambda: dist.HalfNormal(scale),
        "lognorm": lambda: dist.LogNormal(np.log(np.asarray(scale)), *shapes),
        "gamma": lambda: dist.Gamma(1.0 * shapes[0], 1 / scale),
        "beta": lambda: dist.Beta(1.0 * shapes[0], 1.0 * shapes[1]),
    }[law.dist.name]()


def rk4(rhs: Callable[..., Any], initial: Any, interval: float, intervals: int, steps: int, p: Parameters) -> jax.Array:
    """The states at zero and after each interval. `rhs` gets a step's middle time, so it may switch between steps."""
    h = interval / steps

    def step(u: jax.Array, t: jax.Array) -> tuple[jax.Array, jax.Array]:
        slopes = [jnp.array(rhs(t, u, p))]
        for fraction in (0.5, 0.5, 1):
            slopes.append(jnp.array(rhs(t, u + fraction * h * slopes[-1], p)))
        return u + h / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]), u

    return jax.lax.scan(step, jnp.array(initial), h * (0.5 + jnp.arange(intervals * steps + 1)))[1][::steps].T


def importance(model: Callable[[], None], draws: Parameters) -> tuple[Parameters, np.ndarray]:
    """Fresh points and their log weights, from a wide Student t fitted to the chains in unconstrained coordinates."""
    first = jax.tree.map(lambda values: values[0], draws)
    _, unflatten = ravel_pytree(first)
    free = jax.vmap(lambda p: ravel_pytree(util.unconstrain_fn(model, (), {}, p))[0])(draws)
    proposal = stats.multivariate_t(free.mean(axis=0), 1.2 * np.cov(free.T), df=5, seed=0)
    x = proposal.rvs(PROPOSALS)

    def weigh(row: jax.Array) -> tuple[Parameters, jax.Array]:
        return util.constrain_fn(model, (), {}, unflatten(row)), -util.potential_energy(model, (), {}, unflatten(row))

    p, logs = jax.tree.map(np.asarray, jax.lax.map(weigh, x, batch_size=500))
    solved = np.isfinite(logs)  # the fixed step is unstable far out in the proposal's tails
    return jax.tree.map(lambda values: values[solved], p), (logs - proposal.logpdf(x))[solved]


def sampled(
    priors: Parameters, data: np.ndarray, noise: Any, output: Any, exact: Any, length: int, accept: float = 0.98
) -> Reference:
    """The data follow `noise(output(p), p)`. The case's own `exact(p)` checks `output` at some of the draws."""
    seen, laws = np.isfinite(data), {name: translated(law) for name, law in priors.items()}

    def model() -> None:
        p = {name: numpyro.sample(name, law) for name, law in laws.items()}
        numpyro.factor("data", noise(output(p), p).log_prob(np.where(seen, data, 0))[seen].sum())

    def columns(p: Parameters) -> dict[str, np.ndarray]:
        entries = ((name, index) for name in priors for index in np.ndindex(p[name].shape[1:]))
        return {name + "".join(f"[{i}]" for i in index): p[name][:, *index] for name, index in entries}

    kernel = NUTS(model, dense_mass=True, target_accept_prob=accept, init_strategy=init_to_median)
    chains = MCMC(
        kernel, num_warmup=WARM_UP, num_samples=length, num_chains=CHAINS, chain_method="vectorized", progress_bar=False
    )
    chains.run(jax.random.key(0))
    draws = jax.tree.map(np.asarray, chains.get_samples())
    names, walked = list(columns(draws)), np.array(list(columns(draws).values()))
    points, logs = importance(model, draws)
    weights, values = special.softmax(logs), np.array(list(columns(points).values()))
    by_chains = np.array([walked.mean(axis=1), walked.std(axis=1)])
    by_weights = np.array([values @ weights, np.sqrt(np.diag(np.cov(values, aweights=weights)))])
    some = [{name: draws[name][i] for name in priors} for i in range(0, CHAINS * length, length // 5)]
    compiled = jax.jit(output)
    errors = [np.abs(compiled(p) - exact(p)) / noise(exact(p), p).variance ** 0.5 for p in some]
    checks = {
        "r hat": max(float(arviz.rhat(column.reshape(CHAINS, -1))) for column in walked),
        "divergences": int(chains.get_extra_fields()["diverging"].sum()),
        "effective draws": min(float(arviz.ess(column.reshape(CHAINS, -1))) for column in walked),
        "effective weighted points": 1 / np.sum(weights**2),
        "gap between the methods in sds": np.max(np.abs(by_chains - by_weights) / by_chains[1]),
        "solver's error in noise sds": float(np.max(errors)),
    }
    fewer, more = sorted([checks["effective draws"], checks["effective weighted points"]])
    agreed = checks["gap between the methods in sds"] < 4 * np.sqrt(1 / fewer + 1 / more)
    require(agreed and more > 5000 and checks["r hat"] < 1.01 and np.max(errors) < 0.01, checks)
    weighted = more == checks["effective weighted points"]
    mean, sd = by_weights if weighted else by_chains
    return {
        "mean": dict(zip(names, mean, strict=True)),
        "sd": dict(zip(names, sd, strict=True)),
        "log_evidence": special.logsumexp(logs) - np.log(PROPOSALS) if weighted else None,
        "method": "importance sampling" if weighted else "NUTS",
        "checks": checks,
    }


def outbreak() -> Reference:
    return sampled(
        cases.EPIDEMIC,
        cases.outbreak().data,
        lambda mean, p: dist.NegativeBinomial2(mean, p["dispersion"]),
        lambda p: cases.weekly_cases(rk4(cases.seir, cases.first_day(p), 7, len(cases.REPORT_DAYS) - 1, 7, p), p),
        lambda p: cases.weekly_cases(cases.simulate(cases.seir, cases.first_day(p), cases.REPORT_DAYS, p), p),
        length=1500,
        accept=0.9,
    )


def fermentation() -> Reference:
    def rhs(t: jax.Array, c: jax.Array, p: Parameters) -> list[jax.Array]:
        dilution, active = cases.DILUTION * (t > cases.FEED_START), c[0] * c[1] / (p["Ks"] + jnp.abs(c[1]))
        growth = p["mu_max"] * active
        return [
            growth - dilution * c[0],
            dilution * (cases.FEED_SUGAR - c[1]) - growth / p["Yxs"] - p["maintenance"] * active,
            p["growth_linked"] * growth + p["resting"] * c[0] - dilution * c[2],
        ]

    return sampled(
        cases.CULTURE,
        np.array(list(cases.fermentation().data.values())),
        lambda mean, p: dist.Normal(mean, p["sd"][:, None]),
        lambda p: rk4(rhs, cases.inoculum(p), 1, len(cases.BROTH_HOURS), 6, p)[:, 1:],
        lambda p: cases.simulate(cases.fermenter, cases.inoculum(p), cases.BROTH_HOURS, p),
        length=1500,
    )


def battery_batch() -> Reference:
    def capacities(p: Parameters) -> jax.Array:
        fresh = p["capacity"] + p["capacity_spread"] * p["z_capacity"]
        fade = p["fade"] * jnp.exp(p["fade_spread"] * p["z_fade"])
        return fresh[:, None] * (1 - jnp.outer(fade, (cases.CYCLES / 1000) ** p["exponent"]))

    return sampled(
        cases.BATCH,
        cases.battery_batch().data,
        lambda mean, p: dist.Normal(mean, p["noise"]),
        capacities,
        lambda p: cases.capacities({name: np.array([value]) for name, value in p.items()})[0],
        length=12_000,
    )


REFERENCES = {
    compute.__name__: compute
    for compute in (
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


def main(*names: str) -> None:
    """Compute these references, or all. Each is stored when it is done, and the others are kept."""
    if unknown := set(names) - set(REFERENCES):
        raise ValueError(f"The cases are {list(REFERENCES)}, not {sorted(unknown)}.")
    stored = json.loads(FILE.read_text()) if FILE.exists() else {}
    for name in names or REFERENCES:
        stored[name] = REFERENCES[name]()
        print(name, json.dumps(stored[name]["checks"]), flush=True)
        FILE.write_text(json.dumps({key: stored[key] for key in REFERENCES if key in stored}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
