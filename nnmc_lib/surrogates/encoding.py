"""Outputs as a few standardised components, which a fit can learn, and the way back."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from nnmc_lib.backend import one_blas_thread

MAX_COMPONENTS = 64  # a smooth series has needed fewer, and each adds to a fit's time
SVD_OPERATIONS, LEAST_SVD_ROWS = 2e9, 256  # the components come from as many rows as take a fraction of a second
COMPONENT_ROUNDING = 1e-14  # of the largest
LARGEST_LOGARITHM = 700  # just short of overflow
ERROR_PEAK = 8  # the worst output's squared error is about this many times the average one's, as measured on series


@dataclass(frozen=True)
class Decoder:
    """From a few components to all outputs: ``centre + components @ basis``, exponentiated where ``logged``."""

    centre: np.ndarray
    basis: np.ndarray
    logged: np.ndarray
    ceiling: np.ndarray  # of a logarithm, so that an extrapolating fit stays finite

    def __call__(self, components: np.ndarray) -> np.ndarray:
        outputs = self.centre + (components * self.basis if len(self.basis) == 1 else components @ self.basis)
        return (
            np.where(self.logged, np.exp(np.minimum(outputs, self.ceiling)), outputs) if self.logged.any() else outputs
        )


@one_blas_thread()
def encode(outputs: np.ndarray, unit: np.ndarray, *, log: bool, negligible: float) -> tuple[np.ndarray, Decoder, float]:
    """Principal components of ``outputs / unit``, their decoder, and the spread that they leave out.

    With ``log``, outputs that are always positive are replaced by their logarithms first.
    """
    logged = log & (outputs.min(0) > 0) & (np.ptp(outputs, axis=0) > 0)
    unit = unit / np.where(logged, np.hypot.reduce(outputs, 0) / len(outputs) ** 0.5, 1)
    outputs = np.where(logged, np.log(np.where(logged, outputs, 1)), outputs)
    centre = np.where(np.ptp(outputs, axis=0) > 0, outputs.mean(0), outputs[0])
    scaled = (outputs - centre) / unit
    directions = np.ones((1, 1))
    if scaled.shape[1] > 1:
        subset = scaled[: max(LEAST_SVD_ROWS, int((SVD_OPERATIONS / scaled.shape[1]) ** 0.5))]
        _, spreads, directions = linalg.svd(subset, full_matrices=False)
        left_over = np.sqrt(np.cumsum(spreads[::-1] ** 2)[::-1] / len(subset))
        directions = directions[
            : np.clip((left_over > max(negligible, COMPONENT_ROUNDING * left_over[0])).sum(), 1, MAX_COMPONENTS)
        ]
    directions = directions * (np.ptp(outputs, axis=0) > 0)  # a constant stays exact, also when it is zero
    components = scaled @ directions.T
    left_out = np.linalg.norm(scaled - components @ directions) / len(scaled) ** 0.5
    return components, Decoder(centre, directions * unit, logged, _ceiling(outputs, logged)), float(left_out)


def standardise(outputs: np.ndarray, logged: np.ndarray) -> tuple[np.ndarray, Decoder]:
    """Each output as a component of its own, with mean 0 and variance 1. ``logged`` ones become logarithms first."""
    outputs = np.where(logged, np.log(np.where(logged, outputs, 1)), outputs)
    centre, spread = outputs.mean(0), outputs.std(0)
    decoder = Decoder(centre, np.diag(spread), logged, _ceiling(outputs, logged))
    return (outputs - centre) / np.where(spread > 0, spread, 1), decoder


def _ceiling(outputs: np.ndarray, logged: np.ndarray) -> np.ndarray:
    return np.where(logged, np.minimum(outputs.max(0) + np.ptp(outputs, axis=0), LARGEST_LOGARITHM), 0)


def pooling(unit: np.ndarray) -> float:
    """Fits measure the root of the sum of squares over all outputs. This is how far that exceeds the worst one's."""
    return max(1, len(unit) / ERROR_PEAK) ** 0.5
