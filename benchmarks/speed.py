"""Time and solves to a tolerance, beside the peers. Every run is a fresh process, and they run in turn."""

import argparse
from collections.abc import Callable
from typing import Any

from benchmarks.contenders import CONTENDERS, relative_error
from benchmarks.harness import in_fresh_process, load, store
from benchmarks.references import with_means
from benchmarks.suite import SUITE, THESIS, Case

LIMIT = 180
SHORT_LIMIT = 5  # for contenders that are compared only where they are quick
REPEATS, REPEAT_BELOW = 3, 4


def cases() -> dict[str, Case]:
    return THESIS | SUITE | with_means()


def prepare(contender: str, case: str, rtol: float, seed: int, limit: float) -> Callable[[], dict[str, Any]]:
    return CONTENDERS[contender](cases()[case], rtol, seed, limit)


def measure(name: str, case: Case) -> list[dict[str, Any]]:
    rows = []

    def run(contender: str, rtol: float, limit: float = LIMIT, seed: int = 0) -> float:
        row = in_fresh_process(prepare, contender, name, rtol, seed, limit, limit=limit)
        row.pop("peak megabytes", None)
        if "value" in row:
            row["error"] = relative_error(row.pop("value"), case)
        rows.append({"case": name, "contender": contender, "rtol": rtol, "seed": seed} | row)
        print(rows[-1], flush=True)
        return row.get("seconds", LIMIT)

    for rtol in (1e-3, 1e-5, 1e-6):
        # Only the faster pairing enters the targets, so the other stops soon after it.
        pairings = ["QMCPy + heyoka", "QMCPy + diffrax"][:: -1 if case.stiff else 1]
        ours, theirs = run("nnmc", rtol), run(pairings[0], rtol)
        for seed in range(1, REPEATS if rtol != 1e-5 and max(ours, theirs) < REPEAT_BELOW else 1):
            run("nnmc", rtol, seed=seed)
            run(pairings[0], rtol, seed=seed)
        if case.rhs is not None and (rtol != 1e-5 or name == "Example 3"):
            run(pairings[1], rtol, LIMIT if rtol == 1e-5 else min(LIMIT, theirs + 3))
        if rtol == 1e-3:
            for contender in ("solve_ivp loop", "NumPy RK4MC", "Numba RK4MC") if case.rhs else ("NumPy RK4MC",):
                run(contender, rtol, SHORT_LIMIT)
        if rtol == 1e-5:
            for method in ("qmc", "collocation", "polynomial"):
                run(f"nnmc {method}", rtol, ours + 1)
            run("chaospy quadrature", rtol, ours + 3)
            run("chaospy regression", rtol, ours + 3)
            if name not in ("Example 1", "Example 2"):
                run("nnmc at 1 s a solve", rtol)
            if name in SUITE:
                run("nnmc at 10 ms a solve", rtol)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="measure only these problems again")
    names = parser.parse_args().names
    kept = load("speed")["rows"] if names else []
    rows = []
    for name, case in cases().items():
        rows += measure(name, case) if name in names or not names else [row for row in kept if row["case"] == name]
    store("speed", rows, ("qmcpy", "heyoka", "diffrax", "numba", "chaospy"))


if __name__ == "__main__":
    main()
