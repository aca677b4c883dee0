"""Importance sampling: points that go further out than the inputs do, with weights that undo the difference.

Write a point of the unit cube as normal scores z. A *proposal* is another distribution for z. Each one here covers the
inputs' own, so every weight is bounded and no region goes unsampled.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy import special

from nnmc_lib.estimator.samplers import Points, Sampler
from nnmc_lib.inputs.points import from_scores, normal_scores
from nnmc_lib.streams import Stream

# A surrogate is worst where it saw no data, so its residual is sampled this much wider in unbounded inputs. With more
# inputs than the second, each gets less, which keeps every weight under e^2. Both were set by trial on coverage.
TAIL_WIDENING, FULLY_WIDENED = 0.5, 4

DEFENSIVE_SHARE = 0.25  # of a mixture's points stay ordinary, for the bulk and for any region that it missed
MOST_REGIONS = 6  # enough to ring the centre in two inputs
# Points in one half-space all lie about equally far along its direction: when simulated, the lowest tenth reach 0.7 of
# the median, against 0.3 for two half-spaces taken as one.
LOWEST_SHARE, ONE_REGION = 0.1, 0.6
EDGE_QUANTILE = 0.2  # of the points' distances along a region's direction, which is about where it begins
CLUSTERING_STEPS = 10


@dataclass(frozen=True)
class Proposal:
    """A distribution for the normal scores of some coordinates."""

    coordinates: np.ndarray  # a mask of those that take part
    extra: ClassVar[int] = 0  # further uniform numbers that one point takes, which come first
    normalised: ClassVar[bool] = True  # these two are as for a ``Sampler``
    negligible: float = field(default=1.0, kw_only=True)

    def move(self, uniform: np.ndarray) -> Points:
        """Uniform points as points of the proposal."""
        unit = uniform[:, self.extra :].copy()
        scores = self.moved(normal_scores(unit[:, self.coordinates]), uniform[:, : self.extra])
        unit[:, self.coordinates] = from_scores(scores)
        return Points(unit, self.weights(scores))

    def moved(self, scores: np.ndarray, extra: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def weights(self, scores: np.ndarray) -> np.ndarray:
        """The standard normal's density over the proposal's."""
        raise NotImplementedError

    @property
    def heaviest_weight(self) -> float:
        raise NotImplementedError

    def least_weight(self, share: float) -> float:
        """For a feature that holds this share of the proposal's points, however far out one of them may lie."""
        return 0.0

    @property
    def unseen_weight(self) -> np.ndarray | float:
        return self.heaviest_weight

    def surprising(self, outputs: np.ndarray, weights: np.ndarray, samples: int) -> np.ndarray:
        return np.zeros(len(outputs), bool)


@dataclass(frozen=True)
class Wider(Proposal):
    """A normal that is wider by the same factor in every direction."""

    width: float

    @staticmethod
    def for_tails(unbounded: np.ndarray) -> Wider:
        return Wider(unbounded, 1 + TAIL_WIDENING * min(1, FULLY_WIDENED / max(1, unbounded.sum())))

    def moved(self, scores: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return self.width * scores

    def weights(self, scores: np.ndarray) -> np.ndarray:
        return np.exp((self.width**-2 - 1) / 2 * (scores**2).sum(1) + scores.shape[1] * np.log(self.width))

    @property
    def heaviest_weight(self) -> float:
        return float(self.width ** self.coordinates.sum())

    def least_weight(self, share: float) -> float:
        """That of a half-space. A point far out in many coordinates has less, but its feature may need only one."""
        return float(special.ndtr(self.width * special.ndtri(min(share, 0.5))) / share)


@dataclass(frozen=True)
class Aligned(Proposal):
    """Turns the scores, so that the first few run along the only directions in which a function varies.

    A rotation leaves normal scores' distribution as it is. For evenly spread points it makes the function's mean an
    integral in those few dimensions, whose tails alone need widening.
    """

    rotation: np.ndarray  # its first columns span the directions
    along: Wider

    @staticmethod
    def to(coordinates: np.ndarray, directions: np.ndarray, *, widened: bool) -> Aligned:
        leading = np.ones(directions.shape[1], bool)
        return Aligned(
            coordinates, np.linalg.svd(directions)[0], Wider.for_tails(leading) if widened else Wider(leading, 1)
        )

    def moved(self, scores: np.ndarray, extra: np.ndarray) -> np.ndarray:
        scores[:, : len(self.along.coordinates)] *= self.along.width
        return scores @ self.rotation.T

    def weights(self, scores: np.ndarray) -> np.ndarray:
        return self.along.weights(scores @ self.rotation[:, : len(self.along.coordinates)])

    @property
    def heaviest_weight(self) -> float:
        return self.along.heaviest_weight

    def least_weight(self, share: float) -> float:
        return self.along.least_weight(share)


@dataclass(frozen=True)
class Mixture(Proposal):
    """Standard normals about some ``centres``, one in each rare region, and about the origin."""

    centres: np.ndarray
    extra = 1  # which picks the centre

    @staticmethod
    def around(coordinates: np.ndarray, hits: np.ndarray) -> Mixture | None:
        """From the normal scores of points in the rare regions. None if no few half-spaces account for them."""
        directions = _normalised(hits.mean(0, keepdims=True))
        for _ in range(MOST_REGIONS):
            # Cluster the points by direction, as k-means does by distance.
            for _step in range(CLUSTERING_STEPS):
                region = (hits @ directions.T).argmax(1)
                directions = _normalised(np.array([hits[region == k].mean(0) for k in np.unique(region)]))
            distances, region = (hits @ directions.T).max(1), (hits @ directions.T).argmax(1)
            typical = np.array(
                [np.median(distances[region == k]) if k in region else 0 for k in range(len(directions))]
            )[region]
            unexplained = distances < ONE_REGION * typical
            if unexplained.mean() <= LOWEST_SHARE and distances.min() > 0:
                edges = [np.quantile(distances[region == k], EDGE_QUANTILE) * directions[k] for k in np.unique(region)]
                return Mixture(coordinates, np.array(edges))
            shares = np.divide(distances, typical, out=np.zeros(len(hits)), where=typical != 0)
            directions = np.vstack([directions, _normalised(hits[[shares.argmin()]])])
        return None

    @property
    def _shares(self) -> np.ndarray:
        return np.r_[DEFENSIVE_SHARE, np.full(len(self.centres), (1 - DEFENSIVE_SHARE) / len(self.centres))]

    def moved(self, scores: np.ndarray, extra: np.ndarray) -> np.ndarray:
        chosen = np.searchsorted(np.cumsum(self._shares)[:-1], extra[:, 0])
        return scores + np.pad(self.centres, [(1, 0), (0, 0)])[chosen]

    def weights(self, scores: np.ndarray) -> np.ndarray:
        exponents = np.einsum("nd,kd->nk", scores, self.centres) - (self.centres**2).sum(1) / 2
        return 1 / (DEFENSIVE_SHARE + self._shares[1] * np.exp(exponents.clip(max=700)).sum(1))

    @property
    def heaviest_weight(self) -> float:
        return 1 / DEFENSIVE_SHARE


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(float).tiny)


class Weighted(Sampler):
    """The points of a uniform kind of sampler, moved by a proposal."""

    def __init__(self, kind: type[Sampler], stream: Stream, proposal: Proposal) -> None:
        super().__init__(len(proposal.coordinates), stream)
        self._uniform, self._proposal = kind(self.dimension + proposal.extra, stream), proposal
        self.rate, self.independent, self.heaviest_weight = kind.rate, kind.independent, proposal.heaviest_weight
        self.normalised, self.negligible = proposal.normalised, proposal.negligible

    @property
    def unseen_weight(self) -> np.ndarray | float:
        return self._proposal.unseen_weight

    def surprising(self, outputs: np.ndarray, weights: np.ndarray, samples: int) -> np.ndarray:
        return self._proposal.surprising(outputs, weights, samples)

    def draw(self, replicate: int, start: int, stop: int) -> Points:
        return self._proposal.move(self._uniform.draw(replicate, start, stop).unit)

    def weights_at(self, unit: np.ndarray, share: float) -> np.ndarray:
        weights = self._proposal.weights(normal_scores(unit[:, self._proposal.coordinates]))
        return np.maximum(weights, self._proposal.least_weight(share))
