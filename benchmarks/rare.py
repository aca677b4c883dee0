"""Rare events to ±10% at 99%: coverage and solves over many seeds, and the time beside OpenTURNS's.

The peer's methods and settings come from ``benchmarks.rare_peers``, which must have run. ``--parts`` chooses what is
measured again, and names of problems narrow that.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.coverage import FIRST_SEED, on_every_core
from benchmarks.harness import RESULTS, in_fresh_process, load, store
from benchmarks.rare_events import TUNED
from benchmarks.rare_structures import STRUCTURES
from benchmarks.rare_unseen import UNSEEN
from nnmc_lib import Estimate, Model, probability

PROBLEMS = TUNED | STRUCTURES | UNSEEN
SEEDS, TIMED_SEEDS, LIMIT = 30, 3, 120
MOST_SOLVES = 2_000_000  # the cap that the peer has
COSTS = {"costly": 1.0, "cheap": None}


def ours(name: str, cost: float | None, seed: int) -> Estimate:
    model = Model(PROBLEMS[name].margin, PROBLEMS[name].inputs, vectorized=True, cost=cost)
    return probability(model, below=0, rtol=0.1, rng=FIRST_SEED + seed, max_solves=MOST_SOLVES, progress=False)


def one_run(job: tuple[str, str, int]) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    part, name, seed = job
    run = ours(name, COSTS[part], seed)
    miss = float(abs(run.value - PROBLEMS[name].probability) / run.error)
    return {"miss": miss, "converged": run.converged, "solves": run.solves, "seconds": run.seconds}


def over_seeds(part: str, name: str) -> dict[str, Any]:
    runs = pd.DataFrame(on_every_core(one_run, [(part, name, seed) for seed in range(SEEDS)]))
    return {
        "runs": len(runs),
        "held": int((runs.miss <= 1).sum()),
        "converged": int(runs.converged.sum()),
        "worst": float(runs.miss.max()),
        "solves": float(runs.solves.mean()),
        "seconds": float(runs.seconds.median()),
    }


def timed(name: str, peer: dict[str, Any] | None, seed: int) -> Callable[[], dict[str, Any]]:
    if peer is None:
        return lambda: {"solves": ours(name, None, seed).solves}
    from benchmarks.rare_peers import rerun

    return lambda: {"solves": rerun(peer, seed)["solves"]}


def times(name: str) -> dict[str, Any]:
    """Medians, each run in a fresh process. The peer runs at the settings that it was found to need."""
    peer = next(row for row in load("rare_peers")["rows"] if row["problem"] == name)
    contenders = {"seconds": None} | ({"peer seconds": peer} if peer["quickest method"] else {})
    seconds = [
        [in_fresh_process(timed, name, who, seed, limit=LIMIT)["seconds"] for who in contenders.values()]
        for seed in range(TIMED_SEEDS)
    ]
    return dict(zip(contenders, np.median(seconds, axis=0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--parts", nargs="+", choices=[*COSTS, "time"], default=[*COSTS, "time"])
    options = parser.parse_args()
    stored = load("rare")["rows"] if (RESULTS / "rare.json").exists() else []
    rows, names = {(row["part"], row["problem"]): row for row in stored}, options.names or list(PROBLEMS)
    for part, name in itertools.product(options.parts, names):
        rows[part, name] = {"part": part, "problem": name} | (times(name) if part == "time" else over_seeds(part, name))
        store("rare", list(rows.values()))


if __name__ == "__main__":
    main()
