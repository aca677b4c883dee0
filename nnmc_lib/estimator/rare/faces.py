"""An event as a union of half-spaces, such as the many ways in which a series system fails.

One gradient gives the plane that bounds the event near a point. The point of that plane that is nearest the origin is
its *design point*, and a standard normal about it covers the half-space, however many inputs there are.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from nnmc_lib.estimator.rare.chains import Margin
from nnmc_lib.estimator.rare.directions import gradients
from nnmc_lib.estimator.rare.mixtures import log_sum

# All of these were set by trial.
MOST_FACES, BATCH, PROBES = 400, 4, 12
FLAT, FARTHEST = 0.15, 3  # a plane whose distance scatters more is tried again, unless it lies this far past the event
PROBE_DEPTH = 0.4  # of the second try, past the first one's plane
SAME_PLANE = 0.97  # the cosine between two normals
NEAR = 0.3  # a point this close to a half-space is covered by it
# Of the event's probability. A half-space with less doesn't matter, and one with more comes of a curved boundary.
PLAUSIBLE = (1e-5, 30)
SHARE_POWER = 0.75  # the shares of the points are flatter than the probabilities, which are only those of planes


@dataclass(frozen=True, eq=False)
class Faces:
    """Standard normals about design points. It offers what a ``NormalMixture`` does."""

    normals: np.ndarray  # unit vectors, a row each
    distances: np.ndarray

    @staticmethod
    def none(dimension: int) -> Faces:
        return Faces(np.zeros((0, dimension)), np.zeros(0))

    @property
    def probabilities(self) -> np.ndarray:
        return special.ndtr(-self.distances)

    @property
    def shares(self) -> np.ndarray:
        return self.probabilities**SHARE_POWER / (self.probabilities**SHARE_POWER).sum()

    @property
    def places(self) -> np.ndarray:
        return self.normals * self.distances[:, None]

    @property
    def broadened(self) -> Faces:
        return self

    def move(self, normals: np.ndarray, choices: np.ndarray) -> np.ndarray:
        return normals + self.places[np.searchsorted(np.cumsum(self.shares)[:-1], choices)]

    def log_ratio(self, scores: np.ndarray) -> np.ndarray:
        return log_sum(self.places @ scores.T + (np.log(self.shares) - self.distances**2 / 2)[:, None])

    def depths(self, scores: np.ndarray) -> np.ndarray:
        return (scores @ self.normals.T - self.distances).max(1, initial=-np.inf)

    def near(self, scores: np.ndarray) -> np.ndarray:
        return self.depths(scores) > -NEAR

    def extended(
        self, depth: Margin, scores: np.ndarray, probability: float, most: float, rng: np.random.Generator
    ) -> Faces:
        """By the planes at those points that none is near yet, with at most so many solves.

        ``depth`` is how far a point's margin lies within the event. It stops at a batch that gives no new plane.
        """
        faces, waiting = self, np.arange(len(scores))
        for _ in range(int(min(most / (scores.shape[1] + PROBES) / 2, MOST_FACES - len(self.distances)) / BATCH)):
            waiting = waiting[~faces.near(scores[waiting])]
            if not len(rows := waiting[:: len(waiting) // BATCH + 1]):
                break
            waiting, before = np.setdiff1d(waiting, rows), faces
            for normal, distance, *_ in _planes(depth, scores[rows], -special.ndtri(probability), rng):
                new = not (faces.normals @ normal > SAME_PLANE).any()
                if new and distance > 0 and PLAUSIBLE[0] < special.ndtr(-distance) / probability < PLAUSIBLE[1]:
                    faces = Faces(np.vstack([faces.normals, normal]), np.r_[faces.distances, distance])
            if faces is before:
                break
        return faces


class Plane(NamedTuple):
    """What probes have shown of the boundary along one direction."""

    normal: np.ndarray
    distance: float
    scatter: float  # of the distance, over the deviations across the normal
    confirmed: bool  # whether any probe was in the event


def _planes(depth: Margin, scores: np.ndarray, least: float, rng: np.random.Generator) -> list[Plane]:
    """That follow the boundary near these points, for an event that lies about ``least`` from the origin.

    Where it is curved, a point's chance deviations tilt its gradient. A second one, on the first one's axis, has none.
    """
    planes = _probed(depth, scores, least, rng)
    curved = [plane for plane in planes if plane.scatter > FLAT and plane.distance < least + FARTHEST]
    if curved:
        on_axes = np.array([plane.normal * (max(plane.distance, least) + PROBE_DEPTH) for plane in curved])
        planes = [plane for plane in planes if plane.scatter <= FLAT] + _probed(depth, on_axes, least, rng)
    return [plane for plane in planes if plane.confirmed]


@np.errstate(invalid="ignore")
def _probed(depth: Margin, scores: np.ndarray, least: float, rng: np.random.Generator) -> list[Plane]:
    """A plane across each gradient. On a curved boundary the tangent one is far off, so fresh points place it."""
    slopes = gradients(depth, scores)
    lengths = np.linalg.norm(slopes, axis=1)
    if not (sound := (lengths > 0) & (lengths < np.inf)).any():
        return []
    normals = slopes[sound] / lengths[sound, None]
    starts = np.maximum((normals * scores[sound]).sum(1), least)
    fresh = rng.standard_normal((PROBES // 2, *normals.shape))
    across = fresh - (fresh * normals).sum(2, keepdims=True) * normals
    probes = starts[:, None] * normals + np.vstack([across, -across])
    depths = depth(probes.reshape(-1, scores.shape[1])).reshape(PROBES, -1) / lengths[sound]
    return list(map(Plane, normals, starts - depths.mean(0), depths.std(0), (depths > 0).any(0), strict=True))
