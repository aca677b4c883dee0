"""What each safeguard of the error bar buys: the coverage benchmark's harder trials, with one switched off in turn."""

import argparse
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks import hard_outputs
from benchmarks.coverage import Trial, costly, loosened, measure, on_every_core
from benchmarks.harness import load, store
from benchmarks.known_answers import MEANS, STATISTICS, Known, cube, model, rtol
from nnmc_lib import Model
from nnmc_lib.estimator import candidates, forecast, intervals, policy
from nnmc_lib.estimator.scouts import Scouts

SAMPLING, SURROGATES = "sampling", "surrogates"  # the two sets of trials
NONE = "none"


class Switch(NamedTuple):
    """A safeguard's function, what stands in for it when it is off, and the trials in which it acts."""

    owner: Any
    function: str
    off: Any
    acts_in: str = SAMPLING


zero = lambda *_: 0.0
cleared = lambda tails, *_: np.zeros(len(tails.total), bool)

SWITCHES = {
    "at least 512 samples (128 instead)": Switch(forecast, "fewest_samples", lambda _: 128),
    "half of the last error": Switch(intervals, "floor_from_half_length", zero),
    "allowance for skew": Switch(intervals, "skew_factor", lambda _: 1.0),
    "floor for jumps": Switch(intervals, "jump_floor", zero),
    "binomial floor": Switch(intervals, "binomial_floor", zero),
    "floor for an output that never varied": Switch(intervals, "unseen_height", zero),
    "scouts": Switch(policy, "scout_count", lambda _: 0),
    "test of the tails": Switch(intervals, "heavy_tails", cleared),
    "test at the cube's face": Switch(intervals, "heavy_at_edge", cleared),
    "wider sampling of the tails": Switch(candidates, "_for_tails", lambda *_: None),
    "floor from a fit's own error": Switch(intervals, "fit_error_floor", zero, SURROGATES),
    "floor for a learnt jump": Switch(intervals, "learnt_jump_floor", zero, SURROGATES),
    "earlier extremes as scouts": Switch(Scouts, "joined_by", lambda scouts, _: scouts, SURROGATES),
}


def ball(share: float, height: float, tolerance: float) -> Known:
    """A jump on a ball that holds this share of a cube, away from its faces, where no scout is likely to go."""
    radius = (3 * share / (4 * np.pi)) ** (1 / 3)
    output = lambda x: 10 + np.exp(x.mean(1)) + height * (np.linalg.norm(x - [0.4, 0.55, 0.6], axis=1) < radius)
    return costly(Known(model(output, cube(3)), 10 + (3 * np.expm1(1 / 3)) ** 3 + share * height, rtol(tolerance)))


def trials(kind: str) -> list[Trial]:
    return _from_coverage(kind) + _aimed(kind)


@cache
def _aimed(kind: str) -> list[Trial]:
    """Written for the safeguards that the other trials seldom call on."""
    if kind == SAMPLING:
        return [Trial(kind, "a ball of 1%", ball(0.01, 20, 3e-2), 100, "qmc")]
    return [
        Trial(kind, "a step that a network learns", loosened(costly(MEANS["step, 1 uniform"]), 3), 40, "network"),
        Trial(kind, "a ball of 0.3%", ball(0.003, 2, 1e-3), 40, "polynomial"),
    ]


@cache
def _from_coverage(kind: str) -> list[Trial]:
    """Calls that stop as early as they may, which is when a safeguard has most to do."""
    models = {name: costly(known) for name, known in MEANS.items() if isinstance(known.problem, Model)}
    if kind == SURROGATES:
        smooth = {name: known for name, known in models.items() if not known.problem.space.discrete}
        return [
            Trial(kind, f"{name}, polynomial", loosened(known, 10), 20, "polynomial") for name, known in models.items()
        ] + [
            Trial(kind, f"{name}, collocation", loosened(known, 10), 20, "collocation")
            for name, known in smooth.items()
        ]
    counts = {name: STATISTICS[name] for name in ("probability: 1e-3", "quantile: lognormal")}
    hard = {name: known for name, known in hard_outputs.problems().items() if isinstance(known.problem, Model)}
    return [
        *(Trial(kind, name, loosened(known, 10), 100, "qmc") for name, known in models.items()),
        *(Trial(kind, name, costly(known), 100, "qmc") for name, known in counts.items()),
        *(Trial(kind, name, loosened(costly(known), 3), 30, "qmc") for name, known in hard.items()),
        *(Trial(kind, name, known, 30, "qmc") for name, known in hard_outputs.NO_MEAN.items()),
    ]


def _measure_without(job: tuple[str, str, int]) -> dict[str, Any]:
    name, kind, number = job
    with ExitStack() as patches:
        if switch := SWITCHES.get(name):
            patches.enter_context(mock.patch.object(switch.owner, switch.function, switch.off))
        row = measure(trials(kind)[number])
    return {"off": name} | {key: row[key] for key in ("group", "problem", "runs", "held", "solves")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="measure only these safeguards or problems again")
    names = set(parser.parse_args().names)
    settings = [(NONE, SAMPLING), (NONE, SURROGATES), *((name, switch.acts_in) for name, switch in SWITCHES.items())]
    jobs = [
        (name, kind, number)
        for name, kind in settings
        for number, trial in enumerate(trials(kind))
        if not names or names & {name, trial.problem}
    ]
    rows = (load("safeguards")["rows"] if names else []) + on_every_core(_measure_without, jobs)
    latest = {(row["off"], row["group"], row["problem"]): row for row in rows}
    store("safeguards", [latest[name, kind, trial.problem] for name, kind in settings for trial in trials(kind)])


if __name__ == "__main__":
    main()
