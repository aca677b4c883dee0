"""What every statistic's function does: check its options, run the estimator, and explain any shortfall."""

import os
import time
import warnings
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from nnmc_lib import costs
from nnmc_lib.arguments import Seed, count, number
from nnmc_lib.errors import ToleranceWarning
from nnmc_lib.estimate import Estimate, Shortfall
from nnmc_lib.estimator import cross_fitting
from nnmc_lib.estimator.conclusion import Conclusion, as_estimate
from nnmc_lib.estimator.goal import Goal
from nnmc_lib.estimator.loop import Estimator
from nnmc_lib.estimator.memory import Seen
from nnmc_lib.estimator.methods import IMPORTANCE, METHODS
from nnmc_lib.estimator.methods.base import Method, SurrogateMethod
from nnmc_lib.estimator.statistic import Statistic
from nnmc_lib.estimator.summand import Call
from nnmc_lib.execution.runner import Runner
from nnmc_lib.models.finished_runs import FinishedRuns
from nnmc_lib.models.model import Model
from nnmc_lib.models.problems import Problem
from nnmc_lib.surrogates.companion import CheaperModel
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
    Shortfall.NOT_REACHED: (
        "no solve met the event, so the error bar is only an upper bound on its probability. Check the threshold, or "
        "set atol. If the output is only true or false, a margin such as a load less a strength would do better"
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
    Shortfall.MESH: (
        "the finest level is too coarse for it, as the result's errors show. Loosen it, or for a Model add finer levels"
    ),
    Shortfall.NO_CONVERGENCE: (
        "the changes from one level to the next don't fall, so the limit of refinement can't be bounded. The value is "
        "that of the finest level. Add finer ones, or check that the output has a limit"
    ),
    Shortfall.FAILURES: (
        "the solves that failed may lie anywhere within bounds, which takes more than the tolerance. "
        "Mend the model where it fails, narrow the bounds, or loosen the tolerance"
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
    surrogate: Surrogate | Problem | None
    executor: Any
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


class Answer(NamedTuple):
    """A statistic's value in rows, each of the output's shape. A mean has one row, and quantiles one for each level."""

    runner: Runner
    statistic: Statistic  # as it ended
    goal: Goal
    conclusion: Conclusion
    details: dict[str, Any]
    draws_error: np.ndarray | None

    def rows(self, which: Any = 0) -> Estimate:
        further = None if self.draws_error is None else self.runner.layout.unflatten(self.draws_error[which])
        return as_estimate(self.runner, self.conclusion, which, draws_error=further, **self.details)


def estimate(problem: Problem, statistic: Statistic, rtol: float, atol: Any, **options: Unpack[Options]) -> Answer:
    """Estimate a statistic to a tolerance."""
    if unknown := [name for name in options if name not in Options.__annotations__]:
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"There is no option {unknown[0]!r}. They are rtol, atol, {known}.")
    started = time.perf_counter()
    goal = Goal(number("rtol", rtol, below=1), atol, options.get("confidence", DEFAULT_CONFIDENCE))
    if isinstance(problem, FinishedRuns):
        return cross_fitting.from_runs(problem, statistic, goal, options)  # type: ignore[return-value]
    max_solves, surrogate = options.get("max_solves"), options.get("surrogate")
    limit = DEFAULT_MAX_SOLVES if max_solves is None else count("max_solves", max_solves, least=1)
    with (
        Runner(
            problem,
            rng=options.get("rng"),
            limit=limit,
            executor=options.get("executor"),
            checkpoint=options.get("checkpoint"),
            progress=options.get("progress"),
        ) as runner,
        ExitStack() as resources,
    ):
        _require_bounds(problem, statistic)
        own = None if isinstance(surrogate, Problem) else surrogate
        method = _find_method(problem, options.get("method", "auto"), own)
        if method is IMPORTANCE and not statistic.has_tails:
            raise ValueError(
                f'method="importance" is for probabilities and tails. For the {statistic.name}, use "auto".'
            )
        given = (
            resources.enter_context(closing(_companion(problem, surrogate, options)))
            if isinstance(surrogate, Problem)
            else own
        )
        estimator = Estimator(Call(runner, goal, method, max_solves is not None, Seen()), statistic, given)
        outcome = estimator.run()
    ended = outcome.leaders[0].statistic
    if (shortfall := outcome.shortfall) is not None:
        warn_of(shortfall, ended, limit, outcome.needed, stacklevel=3)
    details: dict[str, Any] = {
        "converged": shortfall is None,
        "shortfall": shortfall,
        "confidence": goal.confidence,
        "statistic": statistic.name,
        "seconds": time.perf_counter() - started,
    }
    details |= estimator.details(outcome)
    return Answer(runner, ended, goal, outcome.conclusion, details, estimator.draws_error(outcome))


def warn_of(shortfall: Shortfall, statistic: Statistic, limit: float, samples: float = 0, *, stacklevel: int) -> None:
    """``samples`` are those that the tolerance would take."""
    cause = EXPLANATIONS[shortfall].format(name=statistic.name, limit=limit, needed=samples * statistic.copies)
    warnings.warn(f"The tolerance was not reached: {cause}.", ToleranceWarning, stacklevel=stacklevel + 1)


def _require_bounds(problem: Problem, statistic: Statistic) -> None:
    if problem.on_failure == "bound" and statistic.moment and problem.bounds is None:
        raise ValueError(
            f'With on_failure="bound", a failed solve could move the {statistic.name} by any amount. State the '
            "output's range as bounds=(low, high), or ask for a probability or a quantile, which need none."
        )


def _companion(problem: Problem, cheaper: Problem, options: Options) -> CheaperModel:
    """One that is costly itself shares the executor, and keeps its solves in a checkpoint beside the problem's."""
    shared: dict[str, Any] = {}
    if isinstance(cheaper, Model) and cheaper.states_cost and cheaper.seconds() >= costs.TASK:
        path = options.get("checkpoint")
        shared = {"executor": options.get("executor"), "checkpoint": path and f"{os.fspath(path)}.companion"}
    return CheaperModel(cheaper, problem.space.variables, "surrogate", **shared)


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
    elif isinstance(method, SurrogateMethod) and (refusal := method.refusal(problem)):
        raise ValueError(refusal)
    return method
