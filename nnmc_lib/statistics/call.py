"""What every statistic's function does: check its options, run the estimator, and explain any shortfall."""

import os
import time
import warnings
from typing import Any, NamedTuple, TypedDict, Unpack

from nnmc_lib.arguments import Seed, count, number
from nnmc_lib.errors import ToleranceWarning
from nnmc_lib.estimate import Estimate, Shortfall
from nnmc_lib.estimator.conclusion import Conclusion, as_estimate
from nnmc_lib.estimator.goal import Goal
from nnmc_lib.estimator.loop import Estimator
from nnmc_lib.estimator.methods import METHODS
from nnmc_lib.estimator.methods.base import Method, SurrogateMethod
from nnmc_lib.estimator.statistic import Statistic
from nnmc_lib.execution.runner import Runner
from nnmc_lib.models.problems import Problem
from nnmc_lib.surrogates.surrogate import Surrogate, require_surrogate

DEFAULT_CONFIDENCE = 0.99
DEFAULT_MAX_SOLVES = 10**8  # a few minutes of the cheapest solves

EXPLANATIONS = {
    Shortfall.MAX_SOLVES: "the limit of {limit:,} solves was reached. Loosen the tolerance, or raise max_solves",
    Shortfall.OUT_OF_REACH: "it would take over {needed:.0e} evaluations. Loosen it, or set max_solves to allow them",
    Shortfall.NEAR_ZERO: "the {name} can't be told from zero, where no relative tolerance can be met. Set atol",
    Shortfall.NEVER_VARIED: (
        "the output was the same in every solve, so the error bar only allows for what those may have missed. "
        "Set atol, or if the output is constant say so with bounds=(value, value)"
    ),
    Shortfall.HEAVY_TAILS: (
        "the output's tails are too heavy, and its {name} may not exist, so there is no error bound. "
        "If it is bounded, give bounds=. A quantile or a probability always exists"
    ),
    Shortfall.ROUNDING: "it is below the rounding error of the value. Use a larger atol",
    Shortfall.STALLED: (
        "more samples have stopped narrowing the error bar, as they do for a quantile that lies in a gap between "
        "two values of the output. Loosen the tolerance"
    ),
    Shortfall.TIME_STEP: (
        "the ODE can't be solved that accurately. It may be chaotic or need `jumps`, "
        "its output may have decayed so far that it needs atol, or many outputs may lie exactly on a threshold"
    ),
}


class Options(TypedDict, total=False):
    """The options of :func:`expectation`, which every statistic takes."""

    confidence: float
    method: str
    rng: Seed
    max_solves: int | None
    surrogate: Surrogate | None
    executor: Any
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


class Answer(NamedTuple):
    """A statistic's value in rows, each of the output's shape. A mean has one row, and quantiles one for each level."""

    runner: Runner
    conclusion: Conclusion
    details: dict[str, Any]

    def rows(self, which: Any = 0) -> Estimate:
        return as_estimate(self.runner, self.conclusion, which, **self.details)


def estimate(problem: Problem, statistic: Statistic, rtol: float, atol: Any, **options: Unpack[Options]) -> Answer:
    """Estimate a statistic to a tolerance."""
    if unknown := [name for name in options if name not in Options.__annotations__]:
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"There is no option {unknown[0]!r}. They are rtol, atol, {known}.")
    started = time.perf_counter()
    goal = Goal(number("rtol", rtol, below=1), atol, options.get("confidence", DEFAULT_CONFIDENCE))
    max_solves, surrogate = options.get("max_solves"), options.get("surrogate")
    limit = DEFAULT_MAX_SOLVES if max_solves is None else count("max_solves", max_solves, least=1)
    with Runner(
        problem,
        rng=options.get("rng"),
        limit=limit,
        executor=options.get("executor"),
        checkpoint=options.get("checkpoint"),
        progress=options.get("progress"),
    ) as runner:
        method = _find_method(problem, options.get("method", "auto"), surrogate)
        estimator = Estimator(runner, statistic, goal, method, surrogate, capped=max_solves is not None)
        best, stop, solver = estimator.run()
    if stop.shortfall is not None:
        cause = EXPLANATIONS[stop.shortfall].format(
            name=statistic.name, limit=limit, needed=stop.needed * statistic.copies
        )
        warnings.warn(f"The tolerance was not reached: {cause}.", ToleranceWarning, stacklevel=3)
    details = {
        "converged": stop.shortfall is None,
        "shortfall": stop.shortfall,
        "confidence": goal.confidence,
        "statistic": statistic.name,
        "method": best.design.method.name,
        "solver": solver.description,
        "seconds": time.perf_counter() - started,
        "surrogate": best.surrogate,
        "surrogate_calls": estimator.surrogate_calls,
    }
    return Answer(runner, best.conclusion, details)


def _find_method(problem: Problem, name: str, surrogate: Surrogate | None) -> Method | None:
    """The method of this name, or None for ``auto``. One that can't serve the call is refused before any solve."""
    by_name = {"auto": None} | {method.name: method for method in METHODS}
    if not isinstance(name, str) or name not in by_name:
        raise ValueError(f"method must be one of {tuple(by_name)}, got {name!r}.")
    method = by_name[name]
    if surrogate is not None:
        require_surrogate(surrogate, problem.space)
        if method is not None and not isinstance(method, SurrogateMethod):
            raise ValueError(f'method="{name}" takes no surrogate. Use "auto" with one.')
    elif isinstance(method, SurrogateMethod) and (refusal := method.refusal(problem.space)):
        raise ValueError(refusal)
    return method
