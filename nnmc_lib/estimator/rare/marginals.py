"""A proposal that gives each input a distribution of its own shape, for an event that many inputs cause together.

Given that a sum or a count over many inputs is extreme, they stay nearly independent, but are no longer normal: a few
wires of a rope are very weak and the rest are ordinary. Each input is bent back to a normal by matching quantiles, and
a mixture of normals describes the dependence that is left.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from nnmc_lib.estimator.rare.mixtures import NormalMixture, fit_mixture

# All of these were set by trial.
LEVELS = np.linspace(-2, 2, 13)  # the normal scores at which quantiles are matched
CHANCE = 3.0  # an input whose quantiles are this near the others', in their variances, takes theirs
LEAST_SLOPE = 0.05


@dataclass(frozen=True, eq=False)
class Bends:
    """For each input, a rising broken line from ``LEVELS`` to its ``knots``. It goes on with a slope of 1."""

    knots: np.ndarray  # (inputs, levels)

    def forward(self, normals: np.ndarray) -> np.ndarray:
        moves = [np.interp(column, LEVELS, knots - LEVELS) for column, knots in zip(normals.T, self.knots, strict=True)]
        return normals + np.transpose(moves)

    def backward(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse, and the logarithm of each row's stretch."""
        slopes = np.pad(np.diff(self.knots) / np.diff(LEVELS), ((0, 0), (1, 1)), constant_values=1)
        pieces = sum((scores > knots).astype(np.int8) for knots in self.knots.T)
        inputs, starts = np.arange(scores.shape[1]), np.maximum(pieces - 1, 0)
        normals = LEVELS[starts] + (scores - self.knots[inputs, starts]) / slopes[inputs, pieces]
        return normals, np.log(slopes)[inputs, pieces].sum(1)


@dataclass(frozen=True, eq=False)
class Bent:
    """It offers what a ``NormalMixture`` does."""

    bends: Bends
    mixture: NormalMixture

    @property
    def shares(self) -> np.ndarray:
        return self.mixture.shares

    @property
    def places(self) -> np.ndarray:
        return self.bends.forward(self.mixture.places)

    @cached_property
    def broadened(self) -> Bent:
        return dataclasses.replace(self, mixture=self.mixture.broadened)

    def move(self, normals: np.ndarray, choices: np.ndarray) -> np.ndarray:
        return self.bends.forward(self.mixture.move(normals, choices))

    def log_ratio(self, scores: np.ndarray) -> np.ndarray:
        normals, stretch = self.bends.backward(scores)
        return self.mixture.log_ratio(normals) + (scores**2 - normals**2).sum(1) / 2 - stretch


def fit_bent(scores: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Bent:
    """To points whose weights add up to the independent ones that they are worth."""
    chances = special.ndtr(LEVELS)
    own = np.quantile(scores, chances, axis=0, weights=weights, method="inverted_cdf").T
    usual = np.median(own, axis=0)
    variances = chances * (1 - chances) * 2 * np.pi * np.exp(LEVELS**2) / weights.sum()
    distances = np.mean((own - usual) ** 2 / variances, axis=1, keepdims=True)
    knots = usual + (own - usual) * np.maximum(1 - CHANCE / np.maximum(distances, 1e-9), 0)
    bends = Bends(LEAST_SLOPE * LEVELS + np.maximum.accumulate(knots - LEAST_SLOPE * LEVELS, axis=1))
    return Bent(bends, fit_mixture(bends.backward(scores)[0], weights, rng, None))
