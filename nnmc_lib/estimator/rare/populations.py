"""Weighted points of an event, and the mixtures that are fitted to them."""

from typing import NamedTuple

import numpy as np

from nnmc_lib.estimator.rare.blend import Part

# Both were set by trial.
CLIPPED_SHARE = 0.05  # of a round's hits: the heaviest count no more than the next, which steadies the fit
CLIPPED_GAIN = 10  # the most times their effective count that they are then taken to be worth


def effective_count(weights: np.ndarray) -> float:
    """How many equally weighted points these are worth."""
    return float(weights.sum() ** 2 / (weights @ weights))


class Sample(NamedTuple):
    """Points of an event. Their weights add up to the number of independent points that they are worth."""

    scores: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of_hits(scores: np.ndarray, weights: np.ndarray) -> Sample:
        clipped = np.minimum(weights / weights.max(), np.quantile(weights / weights.max(), 1 - CLIPPED_SHARE)) + 1e-12
        worth = min(effective_count(clipped), CLIPPED_GAIN * effective_count(weights))
        return Sample(scores, clipped * worth / clipped.sum())

    def faded(self, factor: float) -> Sample:
        return Sample(self.scores, factor * self.weights)

    @staticmethod
    def join(samples: list[Sample]) -> Sample:
        """With half of each in either half, since a fit tests itself on the second."""
        order = np.argsort(np.concatenate([np.linspace(0, 1, len(sample.weights)) for sample in samples]))
        return Sample(*(np.concatenate(parts)[order] for parts in zip(*samples, strict=True)))


class Population(NamedTuple):
    """A sample of some part of the event, and the mixture that was fitted to it."""

    sample: Sample
    mixture: Part
    mass: float  # its probability, up to a common factor
    basis: np.ndarray | None = None  # of the directions that matter there, if they are known
