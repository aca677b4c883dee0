"""The Lotka-Volterra equations, calibrated to the Hudson's Bay Company's pelts of 1900 to 1920 (Hewitt, 1921).

The priors, the noise and the reference posterior are those of posteriordb's `hudson_lynx_hare-lotka_volterra`.
Counts are in thousands, and time is in years from 1900. The posterior has a false mode, far below the true one.
"""

from typing import Any

import numpy as np
from scipy import stats

from nnmc_lib import ODE

YEARS = np.arange(21.0)
# fmt: off
COUNTS = {
    "hare": np.array([30, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22, 25.4, 27.1,
                      40.3, 57, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]),
    "lynx": np.array([4, 6.1, 9.8, 35.2, 59.4, 41.7, 19, 13, 8.3, 9.1, 7.4,
                      8, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]),
}
# fmt: on


def positive_normal(mean: float, sd: float) -> Any:
    return stats.truncnorm(-mean / sd, np.inf, mean, sd)


PRIORS = {
    "alpha": positive_normal(1, 0.5),
    "beta": positive_normal(0.05, 0.05),
    "gamma": positive_normal(1, 0.5),
    "delta": positive_normal(0.05, 0.05),
    "hare0": stats.lognorm(1, scale=10),
    "lynx0": stats.lognorm(1, scale=10),
    "sigma_hare": stats.lognorm(1, scale=1 / np.e),
    "sigma_lynx": stats.lognorm(1, scale=1 / np.e),
}
OPTIONS = {"noise": "lognormal", "scale": lambda p: {"hare": p["sigma_hare"], "lynx": p["sigma_lynx"]}}
REFERENCE = {  # of posteriordb's reference draws
    "mean": dict(zip(PRIORS, [0.5469, 0.02775, 0.8001, 0.02409, 34.04, 5.936, 0.2481, 0.2510], strict=True)),
    "sd": dict(zip(PRIORS, [0.0631, 0.00415, 0.0894, 0.00353, 2.92, 0.531, 0.0433, 0.0436], strict=True)),
}


def predation(t: float, u: np.ndarray, p: dict[str, float]) -> list[float]:
    hare, lynx = u
    return [(p["alpha"] - p["beta"] * lynx) * hare, (p["delta"] * hare - p["gamma"]) * lynx]


def problem() -> ODE:
    return ODE(
        predation,
        initial=lambda p: [p["hare0"], p["lynx0"]],
        t_end=YEARS[-1],
        inputs=PRIORS,
        times=YEARS,
        output=lambda u, p: {"hare": u[0], "lynx": u[1]},
    )
