"""The proposal for rare events: the mixtures that cover them, and defensive ones for what the search has missed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from nnmc_lib.estimator.events import Event
from nnmc_lib.estimator.proposals import Proposal
from nnmc_lib.estimator.rare.mixtures import NormalMixture, log_sum

# Shares of the points, set by trial. The inputs' own distribution bounds every weight, and a wider one may meet a
# region that was missed. Of the rest, some go to broader copies of the fitted mixtures.
ORDINARY_SHARE, WIDE_SHARE, BROAD_SHARE = 0.05, 0.08, 0.25
SURPRISE, SURPRISE_SHARE = 100, 0.05  # a hit shows a missed region if it outweighs so many, and this share of all


class Part(Protocol):
    """A mixture in normal scores."""

    @property
    def places(self) -> np.ndarray:
        """Its components' centres, a row each."""

    @property
    def shares(self) -> np.ndarray: ...

    @property
    def broadened(self) -> Part:
        """With tails as heavy as the inputs' own."""

    def move(self, normals: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Standard normal rows as its own. ``choices`` are uniform, and pick the components."""

    def log_ratio(self, scores: np.ndarray) -> np.ndarray:
        """Of its density to the standard normal's."""


@dataclass(frozen=True)
class Cover:
    """An event that a proposal has been seen to cover."""

    event: Event
    level: float  # of its margin. Below the event's goal, what is covered is a likelier event that contains it
    probability: float
    weight: float  # of a typical point of that event


@dataclass(frozen=True, eq=False)
class Blend(Proposal):
    """A mixture of mixtures. Its weights are far below 1 where it matters, so they aren't normalised."""

    parts: tuple[Part, ...]  # the first is the inputs' own distribution
    shares: np.ndarray
    covers: tuple[Cover, ...] = ()
    extra, normalised = 1, False

    @staticmethod
    def of(
        mixtures: Sequence[Part],
        shares: np.ndarray,
        probability: float,
        ordinary: float = ORDINARY_SHARE,
    ) -> Blend:
        """For an event of about this probability."""
        dimension, distance = mixtures[0].places.shape[1], special.ndtri(min(probability, 0.5))
        defensive = [NormalMixture.about_origin(spread) for spread in (1, np.sqrt(1 + distance**2 / dimension))]
        fitted = (1 - ordinary - WIDE_SHARE) * shares / shares.sum()
        return Blend(
            np.ones(dimension, bool),
            (*defensive, *(mixture.broadened for mixture in mixtures), *mixtures),
            np.r_[ordinary, WIDE_SHARE, BROAD_SHARE * fitted, (1 - BROAD_SHARE) * fitted],
        )

    def moved(self, scores: np.ndarray, extra: np.ndarray) -> np.ndarray:
        starts = np.cumsum(self.shares) - self.shares
        which, moved = np.searchsorted(starts[1:], extra[:, 0]), np.empty_like(scores)
        for k in np.unique(which):
            rows = which == k
            moved[rows] = self.parts[k].move(scores[rows], (extra[rows, 0] - starts[k]) / self.shares[k])
        return moved

    def weights(self, scores: np.ndarray) -> np.ndarray:
        ratios = np.array([part.log_ratio(scores) for part in self.parts])
        return np.exp(-log_sum(ratios + np.log(self.shares)[:, None]))

    @property
    def heaviest_weight(self) -> float:
        return 1 / self.shares[0]

    @property
    def unseen_weight(self) -> np.ndarray | float:
        weights: np.ndarray | float = self.heaviest_weight
        for cover in self.covers:
            weights = np.where(cover.event.covers, np.minimum(weights, cover.weight), weights)
        return weights

    def surprising(self, outputs: np.ndarray, weights: np.ndarray, samples: int) -> np.ndarray:
        heavy = lambda cover: weights > cover.weight * max(SURPRISE, SURPRISE_SHARE * samples)
        return np.any([heavy(cover) & (cover.event.margin(outputs) > cover.level) for cover in self.covers], axis=0)
