"""Four methods of OpenTURNS on the rare events, set up as a careful user would, for ±10% at 99% confidence.

They are importance sampling at FORM's design point, cross-entropy importance sampling in standard space (Rubinstein
and Kroese), nonparametric adaptive importance sampling (NAIS; Morio and Balesdent, 2015) and subset sampling (Au and
Beck, 2001). The margin is called on whole blocks, and every evaluation is a solve, finite differences too.

The peer is given hindsight twice. The last three methods take a sample size, and the runs that find it are free.
And the method is chosen afterwards, among the sound ones: those whose interval held the truth in nine runs of ten.
Run this module, with the names of some problems or with none for all, to store the cheapest and the quickest.
"""

import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import openturns as ot
from scipy import special

from benchmarks import harness
from benchmarks.rare_events import TUNED, Rare
from benchmarks.rare_structures import STRUCTURES
from benchmarks.rare_unseen import UNSEEN
from benchmarks.smooth_formulas import dimension

PROBLEMS = TUNED | STRUCTURES | UNSEEN
METHODS = ("FORM and importance sampling", "cross-entropy", "NAIS", "subset")
FORM, CROSS_ENTROPY, NAIS, SUBSET = METHODS
TARGET, Z = 0.1, float(special.ndtri(0.995))
RUNS, MISSES_ALLOWED = 10, 1
SOLVES_CAP = 2_000_000
CAPS = {FORM: 150_000, CROSS_ENTROPY: 500_000, NAIS: 100_000, SUBSET: SOLVES_CAP}  # in `main`, to bound its time
MANY_INPUTS, MANY_INPUTS_CAP = 50, 150_000  # from this many inputs, the cap of all but subset sampling
NAIS_INPUTS = 20  # NAIS is left out from this many inputs
FORM_BLOCK = 100
RUNGS = 4  # sample sizes to a doubling

type Row = dict[str, Any]


class Stopped(Exception):
    """The run would pass its limits."""


@dataclass(frozen=True)
class Limits:
    """A run stops past `cap` solves, or once it has passed both a rival's solves and a rival's processor time."""

    cap: float
    solves: float = math.inf
    seconds: float = math.inf

    def reason(self, solves: float, seconds: float) -> str | None:
        return "costlier" if solves > self.solves and seconds > self.seconds else "cap" if solves > self.cap else None


def marginals(law: Any) -> Iterator[Any]:
    """OpenTURNS's own distribution for each entry of a frozen SciPy one."""
    shapes, location, scale = law.dist._parse_args(*law.args, **law.kwds)
    for low, width, *shape in (map(float, entry) for entry in np.broadcast(location, scale, *shapes)):
        match law.dist.name:
            case "norm":
                yield ot.Normal(low, width)
            case "uniform":
                yield ot.Uniform(low, low + width)
            case "expon":
                yield ot.Exponential(1 / width, low)
            case "gumbel_r":
                yield ot.Gumbel(width, low)
            case "lognorm":
                yield ot.LogNormal(math.log(width), *shape, low)
            case "weibull_min":
                yield ot.WeibullMin(width, *shape, low)
            case other:
                raise ValueError(f"There is no translation here for a {other} distribution.")


class Model:
    """A problem as an OpenTURNS event. It counts its solves, and stops the run at its limits."""

    def __init__(self, problem: Rare, limits: Limits) -> None:
        self.problem, self.limits, self.solves, self.started = problem, limits, 0, time.process_time()
        self.stopped: str | None = None
        self.shapes = {name: np.shape(law.support()[0]) for name, law in problem.inputs.items()}
        self.marginals = [marginal for law in problem.inputs.values() for marginal in marginals(law)]
        self.law = ot.JointDistribution(self.marginals)
        if all(law.dist.name == "norm" for law in problem.inputs.values()):  # which has a quicker transform
            self.law = ot.Normal(self.law.getMean(), self.law.getStandardDeviation())
        function = ot.PythonFunction(len(self.marginals), 1, func_sample=self.margins)
        steps = 1e-6 * self.law.getStandardDeviation()
        function.setGradient(ot.NonCenteredFiniteDifferenceGradient(steps, function.getEvaluation()))
        self.event = ot.ThresholdEvent(ot.CompositeRandomVector(function, ot.RandomVector(self.law)), ot.Less(), 0.0)

    def margins(self, sample: Any) -> np.ndarray:
        points, p, start = np.asarray(sample), {}, 0
        self.solves += len(points)
        self.stopped = self.limits.reason(self.solves, time.process_time() - self.started)
        if self.stopped:
            raise Stopped
        for name, shape in self.shapes.items():
            stop = start + math.prod(shape)
            p[name], start = points[:, start:stop].reshape(len(points), *shape), stop
        with np.errstate(all="ignore"):  # a search may leave the inputs' support
            return self.problem.margin(p)[:, None]


def design_point(model: Model) -> Any:
    """FORM by the method of Abdo and Rackwitz, then by COBYLA if that fails and the inputs are few.

    The search starts a little off the medians, where a symmetric margin has no slope.
    """
    offsets = special.ndtr(0.1 * np.ravel(ot.Normal().getSample(len(model.marginals))))
    start = [marginal.computeQuantile(q)[0] for marginal, q in zip(model.marginals, offsets, strict=True)]

    def search(solver: Any) -> Any:
        solver.setStartingPoint(start)
        solver.setMaximumCallsNumber(5000)
        solver.setMaximumAbsoluteError(1e-2)  # a centre for sampling needn't be exact
        solver.setMaximumRelativeError(1e-2)
        solver.setMaximumResidualError(1e-2)
        solver.setMaximumConstraintError(1e-3 * abs(model.margins([start]).item()))
        form = ot.FORM(solver, model.event)
        form.run()
        return form.getResult()

    try:
        return search(ot.AbdoRackwitz())
    except RuntimeError, TypeError:
        if model.stopped or len(start) > 30:
            raise
        return search(ot.Cobyla())


def algorithm(model: Model, method: str, size: int, level: float) -> Any:
    """The method, ready to run with `size` samples a stage, of which the fraction `level` lead to the next."""
    if method == FORM:
        chosen, block, blocks = ot.PostAnalyticalImportanceSampling(design_point(model)), FORM_BLOCK, 10**7
        chosen.setMaximumCoefficientOfVariation(TARGET / Z)
    elif method == SUBSET:  # a block is one step of every chain
        chosen, block, blocks = ot.SubsetSampling(model.event), round(size * level), round(1 / level)
        chosen.setConditionalProbability(level)
    else:
        kind = ot.NAIS if method == NAIS else ot.StandardSpaceCrossEntropyImportanceSampling
        chosen, block, blocks = kind(model.event, level), size, 1
    chosen.setBlockSize(block)
    chosen.setMaximumOuterSampling(blocks)
    return chosen


def once(problem: Rare, method: str, seed: int, size: int, level: float, limits: Limits) -> Row:
    """One run at one sample size. If it ends early, its value is NaN and `stopped` says why."""
    ot.Log.Show(ot.Log.NONE)
    ot.RandomGenerator.SetSeed(seed)
    started, model, stopped = time.perf_counter(), Model(problem, limits), None
    try:
        chosen = algorithm(model, method, size, level)
        chosen.run()
        result = chosen.getResult()
        value, half_width = result.getProbabilityEstimate(), Z * result.getStandardDeviation()
    except (Stopped, RuntimeError, TypeError) as error:  # the last two are how OpenTURNS's own errors arrive
        value, half_width, stopped = math.nan, math.nan, model.stopped or f"error: {str(error)[:80]}"
    return {
        "value": value,
        "half-width": half_width,
        "solves": model.solves,
        "seconds": time.perf_counter() - started,
        "processor seconds": time.process_time() - model.started,
        "size": size,
        "stopped": stopped,
    }


def rung(size: float) -> int:
    """The first of the sample sizes 1000 × 2^(k / RUNGS), each rounded to tens, that is about `size` or more."""
    return int(round(1000 * 2 ** (math.ceil(RUNGS * math.log2(size / 1000) - 0.1) / RUNGS), -1))


def run(
    problem: Rare,
    method: str,
    seed: int,
    cap: float = SOLVES_CAP,
    *,
    size: int = 1000,
    level: float = 0.1,
    rival: tuple[float, float] = (math.inf, math.inf),
) -> Row:
    """The `value`, its 99% `half-width`, and the `solves` and `seconds` of one of `METHODS`.

    Sample sizes rise from `size` until the half-width is within the target, and only the last run is counted. They
    skip those that the square-root law rules out: by up to a doubling, or any amount for subset sampling, whose
    half-width is steady. `rival` is the solves and the processor seconds past both of which a run is abandoned.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    limits = Limits(cap, *rival)
    while True:
        result = once(problem, method, seed, size, level, limits)
        excess = result["half-width"] / (TARGET * result["value"]) if result["value"] > 0 else math.inf
        if result["stopped"] in ("cap", "costlier") or method == FORM or 0 < excess <= 1:
            return result
        growth = excess**2 if 1 < excess < math.inf else 2
        growth = max(growth if method == SUBSET else min(growth**0.75, 2), 2 ** (1 / RUNGS))
        solves = growth * max(result["solves"], size)
        if stopped := limits.reason(solves, growth * result["processor seconds"]):
            return result | {"value": math.nan, "half-width": math.nan, "stopped": stopped}
        size = rung(growth * size)


def holds(problem: Rare, result: Row) -> bool:
    return bool(abs(result["value"] - problem.probability) <= result["half-width"])


def trial(problem: Rare, method: str, settings: Row, rival: tuple[float, float]) -> Row:
    """Up to `RUNS` runs, with seeds from 0, and a verdict: "sound", "unsound", "no answer" or "costlier".

    A run that fails or reaches its cap is a miss. Subset sampling starts each run at the size that the last one
    suggests; the others start two rungs below the smallest size that has been enough.
    """
    results, verdict = [], "sound"
    cap = MANY_INPUTS_CAP if method != SUBSET and dimension(problem.inputs) >= MANY_INPUTS else CAPS[method]
    size, level = settings.get("least size", 0), settings.get("level", 0.0)
    for seed in range(RUNS):
        last = run(problem, method, seed, cap, size=size, level=level, rival=(1.5 * rival[0], 1.5 * rival[1]))
        results.append(last)
        solves, seconds = (float(np.mean([r[key] for r in results])) for key in ("solves", "processor seconds"))
        held, answered = sum(holds(problem, r) for r in results), [r for r in results if not r["stopped"]]
        if len(results) - held > MISSES_ALLOWED and last["stopped"] != "costlier":
            verdict = "unsound" if answered else "no answer"
        elif last["stopped"] == "costlier" or (seed >= 2 and solves > rival[0] and seconds > rival[1]):
            verdict = "costlier"
        if verdict != "sound":
            break
        if method == SUBSET and not last["stopped"]:
            size = rung(last["size"] * (last["half-width"] / (TARGET * last["value"])) ** 2)
        elif method != FORM and answered:
            size = max(settings["least size"], rung(min(r["size"] for r in answered) / 2 ** (2 / RUNGS)))
    return {
        "method": method,
        "settings": settings | ({} if method == FORM else {"sizes": [r["size"] for r in results]}),
        "solves": solves,
        "processor seconds": seconds,
        "runs": len(results),
        "held": held,
        "answered": len(answered),
        "verdict": verdict,
    }


def compare(name: str) -> Row:
    """The cheapest and the quickest sound method for one problem, and what became of the others.

    An adaptive method that is unsound gets another chance with larger samples. NAIS isn't tried at OpenTURNS's
    default level of 0.25: on the problems of two inputs it took more solves than at 0.1, and far more time.
    The costs of an abandoned method are those of its last runs, which may have stopped short of the target.
    """
    problem, trials = PROBLEMS[name], []

    def sound() -> list[Row]:
        return [t for t in trials if t["verdict"] == "sound"]

    def attempt(method: str, settings: Row) -> str:
        solves, seconds = (min((t[k] for t in sound()), default=math.inf) for k in ("solves", "processor seconds"))
        trials.append(trial(problem, method, settings, (solves, seconds)))
        print(f"{name}: {trials[-1]}", flush=True)
        return trials[-1]["verdict"]

    attempt(FORM, {"block": FORM_BLOCK})
    for method in (CROSS_ENTROPY, NAIS) if dimension(problem.inputs) < NAIS_INPUTS else (CROSS_ENTROPY,):
        if attempt(method, {"level": 0.1, "least size": 1000}) == "unsound":
            attempt(method, {"level": 0.1, "least size": 8000})
        if method == CROSS_ENTROPY:
            attempt(method, {"level": 0.25, "least size": 1000})
    attempt(SUBSET, {"level": 0.1, "least size": 2000})
    row: Row = {"problem": name}
    for prefix, cost in (("", "solves"), ("quickest ", "processor seconds")):
        best = min(sound(), key=lambda t: t[cost], default={})
        row |= {prefix + k: best.get(k) for k in ("method", "settings", "solves", "processor seconds", "runs", "held")}
    rounded = [
        t | {"solves": round(t["solves"]), "processor seconds": round(t["processor seconds"], 3)} for t in trials
    ]
    return row | {
        key: [t for t in rounded if t["verdict"] in verdicts]
        for key, verdicts in (("unsound", ["unsound"]), ("abandoned", ["no answer", "costlier"]))
    }


def rerun(row: Row, seed: int) -> Row:
    """One run of a stored row's quickest method, with no search for a size. Seeds under `RUNS` repeat stored runs."""
    if row["quickest method"] is None:
        raise ValueError(f"No method was sound on {row['problem']}.")
    settings = row["quickest settings"]
    size = settings["sizes"][seed % RUNS] if "sizes" in settings else 0
    return once(
        PROBLEMS[row["problem"]], row["quickest method"], seed, size, settings.get("level", 0), Limits(math.inf)
    )


def main(*names: str) -> None:
    """Compare the methods on these problems, or on all. Results are stored after each, and other rows are kept."""
    if unknown := set(names) - set(PROBLEMS):
        raise ValueError(f"The problems are {list(PROBLEMS)}, not {sorted(unknown)}.")
    stored = harness.load("rare_peers")["rows"] if (harness.RESULTS / "rare_peers.json").exists() else []
    rows = {row["problem"]: row for row in stored}
    for name in names or PROBLEMS:
        rows[name] = compare(name)
        harness.store("rare_peers", [rows[key] for key in PROBLEMS if key in rows], ("openturns",))


if __name__ == "__main__":
    main(*sys.argv[1:])
