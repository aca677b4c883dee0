"""From a margin to mixtures that cover its event, in three steps.

1. Subset simulation follows the margin uphill. It finds any region to which the margin points.
2. Samples of a much wider normal land in any half-space that matters, however many inputs there are. Chains lead them
   back to the likely part of their region. If the mixtures so far don't cover them, they found a new one.
3. Rounds of importance sampling test the mixtures and fit them again, which is the cross-entropy method. After a poor
   round, planes are sought at its heaviest hits, and a mixture that bends each input joins the others.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from nnmc_lib.estimator.events import Event
from nnmc_lib.estimator.rare.blend import Blend
from nnmc_lib.estimator.rare.chains import KEPT_SHARE, Chains, Margin, Subset, climb
from nnmc_lib.estimator.rare.directions import Directions
from nnmc_lib.estimator.rare.faces import Faces
from nnmc_lib.estimator.rare.marginals import Bent, fit_bent
from nnmc_lib.estimator.rare.mixtures import FEW_INPUTS, NormalMixture, fit_mixture
from nnmc_lib.estimator.rare.populations import Population, Sample, effective_count

# All of these were set by trial.
CHAIN_MEMORY = 8  # states of a chain that are worth one independent point
# Wide samples put the event this many of their own deviations out, so that one in ten lands in it. If its distance is
# unknown they take several widths.
WIDE_DISTANCE, BLIND_WIDTHS = 1.3, (2, 3, 4, 5)
BLIND_PROBABILITY = 1e-6  # assumed of an event that only they have met, until a round measures it
NEW_SHARE, MOST_FITTED = 0.008, 3  # of the half-spaces' probability, for a sweep to count; and populations with a fit
STRANGE_REACH, FOLLOWED_HITS = 0.7, 4  # a hit that lies less far towards any known region is followed by true solves
SWEEPS = 12  # of wide samples, which go on while they find something new
WALK, BLIND_WALK, KEPT_STATES = 20, 60, 10  # steps of a chain; the second among many inputs with no known directions
UNCOVERED, WITNESS_MARGIN = 30, 3  # times the typical weight
LEAST_SHARE, SHARE_POWER = 0.03, 0.75  # a region's share of the points is flatter than its share of the probability
FACES_FROM = 3  # inputs. With fewer, a fitted mixture finds every region
LEAST_FACES_SHARE = 0.2
FADING = 0.15  # of earlier points' weights in each round: they came from short chains, or from a worse proposal
BENT_FADING, BENT_MASS = 0.6, 0.5  # the same for a bent mixture, which needs more points; and the mass it starts with
HEAVY_SHARE, MOST_SHARE = 0.01, 0.02  # of a round's weight: a hit with more asks for a plane, and counts no more
MOST_ROUNDS, FEWEST_HITS, FEWEST_EFFECTIVE = 7, 24, 10
ROUND_SHARE = 0.5  # of the samples that the answer is forecast to need, which rounds may spend on a better proposal
POOR_VARIANCE = 15  # relative, of a round's weights
SAMPLES_PER_VARIANCE = 8  # for each unit of relative variance, over the relative tolerance squared


class Effort(NamedTuple):
    """How many points each step takes."""

    level: int  # of subset simulation
    scouts: int
    chains: int  # that follow the scouts
    first_round: int
    most: float  # in all
    precision: float  # the relative tolerance that the answer must meet


class Exploration:
    """Of one event. ``level`` is the margin that it has reached, and ``probability`` roughly that of passing it."""

    def __init__(self, margin: Margin, event: Event, dimension: int, effort: Effort, rng: np.random.Generator) -> None:
        self._margin, self.event, self._dimension, self._effort, self._rng = margin, event, dimension, effort, rng
        self._left, self._directions = effort.most, Directions(self.margin, dimension, rng)
        self._faces = Faces.none(dimension)
        self.populations: list[Population] = []
        self._witnesses: list[np.ndarray] = []  # points of each region that chains have explored
        self.level, self.probability = -np.inf, 1.0
        self._stalled = True  # whether the margin has stopped showing the way

    def margin(self, scores: np.ndarray) -> np.ndarray:
        self._left -= len(scores)
        return self._margin(scores)

    def run(self, hints: np.ndarray, finer: Margin | None = None) -> bool:
        """``hints`` are points that may lie in the event. Returns whether the mixtures have passed a test.

        That is on the ``finer`` margin, if the one that was explored only approximates it.
        """
        subset = self.climb()
        if np.isfinite(subset.level) and self._dimension <= FEW_INPUTS:
            self._add(Sample(subset.scores, np.full(len(subset.scores), 1 / CHAIN_MEMORY)))
        elif np.isfinite(subset.level):
            self._spread_from(subset.scores, subset.margins)
        if np.isfinite(subset.level):
            self._add_faces(subset.scores, subset.margins)
        self._sweep(hints)
        self._margin = finer or self._margin
        return bool(self.populations) and self._refine()

    def climb(self) -> Subset:
        size = self._effort.level
        levels = int(min(self._left / 2 / size - 1, 2 * np.log(self.event.rarest) / np.log(KEPT_SHARE)))
        subset = climb(self.margin, self.event, self._rng, size, self._dimension, levels)
        self.level, self.probability = subset.level, subset.probability
        self._stalled = not (subset.thin or self.arrived)
        return subset

    @property
    def arrived(self) -> bool:
        """Whether it has reached the event, or one so rare that it needn't go on."""
        return self.level == self.event.goal or self.probability <= 2 * self.event.rarest

    def _add(self, sample: Sample, mass: float = 1, basis: np.ndarray | None = None) -> None:
        self.populations.append(Population(sample, fit_mixture(*sample, self._rng, basis), mass, basis))

    def _spread_from(self, scores: np.ndarray, margins: np.ndarray) -> bool:
        """Add the population that chains from these points reach. Returns whether there was any."""
        chains = self._affordable_chains(KEPT_SHARE * self._effort.level)
        if not len(scores) or chains < 2:
            return False
        starts = np.linspace(0, len(scores), chains, endpoint=False).astype(int)
        states, _, basis = self._settled(scores[starts], margins[starts])
        self._witnesses.append(states[:, -1])
        kept = states[:, -KEPT_STATES:].reshape(-1, self._dimension)
        self._add(Sample(kept, np.full(len(kept), 1 / CHAIN_MEMORY)), basis=basis)
        return True

    def _settled(self, scores: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Walks that are long enough to forget where they began, in all but their region, and the basis they used."""
        many = self._dimension > FEW_INPUTS
        basis = self._directions.basis if many and self._directions.explain(scores, margins, self._left / 4) else None
        steps = BLIND_WALK if many and basis is None else WALK
        return *Chains(self.margin, self._rng, basis).walk(scores, margins, self.level, steps), basis

    def _affordable_chains(self, wanted: float) -> int:
        steps = WALK + BLIND_WALK * (self._dimension > FEW_INPUTS)
        return int(np.clip(self._left / 4 / steps, 0, wanted))

    @property
    def shares(self) -> np.ndarray:
        masses = np.array([population.mass for population in self.populations])
        least = [LEAST_FACES_SHARE if p.mixture is self._faces else LEAST_SHARE for p in self.populations]
        shares = np.maximum((masses / masses.sum()) ** SHARE_POWER, least)
        return shares / shares.sum()

    @property
    def blend(self) -> Blend:
        return Blend.of([population.mixture for population in self.populations], self.shares, self.probability)

    def typical_weight(self, blend: Blend) -> float:
        """The mean weight of a point of the event."""
        means = [np.average(blend.weights(p.sample.scores), weights=p.sample.weights) for p in self.populations]
        return float(np.average(means, weights=[population.mass for population in self.populations]))

    def unseen_weight(self, blend: Blend) -> float:
        """The same, unless a region that chains have explored is far worse covered, and so may hold far more."""
        return max(self.typical_weight(blend), self._worst_weight(blend))

    def _worst_weight(self, blend: Blend) -> float:
        return max((float(np.median(blend.weights(scores))) for scores in self._witnesses), default=0) / WITNESS_MARGIN

    # Wide samples

    def wide_scores(self, count: int) -> np.ndarray:
        known = [max(-special.ndtri(self.probability) / WIDE_DISTANCE, 1)]
        widths = BLIND_WIDTHS if self._stalled else known
        return np.resize(widths, count)[:, None] * self._rng.standard_normal((count, self._dimension))

    def returned(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where chains lead those of these points that are in the event, and their margins there.

        If some reach the event itself, where subset simulation didn't, it is they that count from now on.
        """
        margins = self.margin(scores)
        if self._stalled and (margins > self.event.goal).any():
            self.level, self.populations, self._stalled = self.event.goal, [], False
            self._faces, self.probability = Faces.none(self._dimension), BLIND_PROBABILITY
            self._witnesses = []
        chains = self._affordable_chains(self._effort.chains) * np.isfinite(self.level)
        hits = np.flatnonzero(margins > self.level)
        # If they are too many, half are the strangest, and the rest the first.
        strangest = hits[np.argsort(self._reach(scores[hits]))[: chains // 2]]
        if not len(rows := np.r_[strangest, np.setdiff1d(hits, strangest)][:chains]):
            return scores[:0], margins[:0]
        walker = Chains(self.margin, self._rng)
        states, heights = walker.walk(*walker.drawn_in(scores[rows], margins[rows], self.level), self.level, WALK)
        if self._dimension > FEW_INPUTS:
            states, heights, _ = self._settled(states[:, -1], heights[:, -1])
        return states[:, -1], heights[:, -1]

    def _reach(self, scores: np.ndarray) -> np.ndarray:
        """How far each point lies towards a known region, as a share of that one's distance from the origin."""
        places = np.vstack([np.zeros((1, self._dimension)), *(p.mixture.places for p in self.populations)])
        return (scores @ places.T / np.maximum((places**2).sum(1), 1)).max(1)

    def _uncovered(self, scores: np.ndarray) -> np.ndarray:
        return self.blend.weights(scores) > UNCOVERED * self.typical_weight(self.blend)

    def is_contradicted(self, true_margin: Margin, scores: np.ndarray, margins: np.ndarray, most: float) -> bool:
        """For one that has explored a surrogate: whether true solves at these points lead to a region that it lacks.

        A surrogate makes a small island of a lone hit, however large the region around it is.
        """
        reach = np.where(margins > self.level, self._reach(scores), np.inf)
        if not len(rows := np.argsort(reach)[: min((reach < STRANGE_REACH).sum(), FOLLOWED_HITS)]):
            return False
        steps = WALK + int(min(self._dimension, BLIND_WALK))
        if 2 * steps * len(rows) > most:
            return True
        walker = Chains(true_margin, self._rng)
        states, _ = walker.walk(*walker.drawn_in(scores[rows], margins[rows], self.level), self.level, steps)
        return bool(self._uncovered(states[:, -KEPT_STATES:].reshape(-1, self._dimension)).any())

    def _sweep(self, hints: np.ndarray) -> None:
        """Wide samples, for as long as they find new regions. Planes cost less than chains, so they are tried first."""
        scores, margins = hints[:0], np.zeros(0)  # the points that nothing covers yet
        for sweep in range(SWEEPS):
            if (scouts := int(np.clip(self._left / 4, 0, self._effort.scouts))) < FEWEST_HITS:
                return
            hits, heights = self.returned(np.vstack([hints[:0] if sweep else hints, self.wide_scores(scouts)]))
            new_faces = self._add_faces(hits, heights)
            scores, margins = np.vstack([scores, hits]), np.r_[margins, heights]
            if self.populations and len(scores):
                uncovered = self._uncovered(scores)
                scores, margins = scores[uncovered], margins[uncovered]
            if new_faces and sweep < SWEEPS - 1:
                continue
            fitted = sum(isinstance(population.mixture, NormalMixture) for population in self.populations)
            above = margins > self.level
            if fitted >= MOST_FITTED or not self._spread_from(scores[above], margins[above]):
                return
            scores, margins = scores[:0], margins[:0]

    def _add_faces(self, scores: np.ndarray, margins: np.ndarray) -> bool:
        """Returns whether they add a share of the probability that matters."""
        if not len(scores) or self._dimension < FACES_FROM:
            return False
        before = self._faces
        depth, finite = lambda points: self.margin(points) - self.level, scores[np.isfinite(margins)]
        self._faces = faces = before.extended(depth, finite, self.probability, self._left / 4, self._rng)
        if faces is before:
            return False
        near = scores[np.argsort(-faces.depths(scores))[: max(faces.near(scores).sum(), 1)]]
        others = [population for population in self.populations if population.mixture is not before]
        known = next((population for population in self.populations if population.mixture is before), None)
        sample = Sample.join([Sample(near, np.ones(len(near))), *([known.sample] if known else [])])
        self.populations = [Population(sample, faces, known.mass if known else 1), *others]
        return bool(before.probabilities.sum() < (1 - NEW_SHARE) * faces.probabilities.sum())

    # Cross-entropy

    def _refine(self) -> bool:
        size, spent, effective = self._effort.first_round, 0, 0.0
        for _ in range(MOST_ROUNDS):
            if (size := int(min(size, self._left))) < 4 * FEWEST_HITS:
                break
            blend, normals = self.blend, self._rng.standard_normal((size, self._dimension))
            scores = blend.moved(normals, self._rng.random((size, 1)))
            margins, weights = self.margin(scores), blend.weights(scores)
            self._adjust_level(margins, weights)
            scores, weights, spent = scores[margins > self.level], weights[margins > self.level], spent + size
            if len(scores) >= FEWEST_HITS:
                self.probability, effective = weights.sum() / size, effective_count(weights)
                self._refit(scores, weights)
                variance = max(size / effective, self._worst_weight(self.blend) / self.probability) - 1
                needed = SAMPLES_PER_VARIANCE * variance / self._effort.precision**2
                if spent >= ROUND_SHARE * needed:
                    break
                if variance > POOR_VARIANCE:
                    self._mend(scores, margins[margins > self.level], weights)
            size *= 2
        return effective >= FEWEST_EFFECTIVE

    def _mend(self, scores: np.ndarray, margins: np.ndarray, weights: np.ndarray) -> None:
        """After a poor round. Its heaviest hits may lie on planes that are missing, or the inputs may need bending."""
        heavy = weights > HEAVY_SHARE * weights.sum()
        self._add_faces(scores[heavy], margins[heavy])
        if self._dimension > FEW_INPUTS and not any(isinstance(p.mixture, Bent) for p in self.populations):
            sample = Sample.join([population.sample for population in self.populations])
            self.populations.append(Population(sample, fit_bent(*sample, self._rng), BENT_MASS))

    def _adjust_level(self, margins: np.ndarray, weights: np.ndarray) -> None:
        """A tail's level is that of its probability, which these weights give better than the subsets did."""
        if np.isinf(self.event.goal):
            order = np.argsort(-margins)[: len(margins) * 3 // 4]
            beyond = np.searchsorted(np.cumsum(weights[order]), self.event.rarest * len(margins))
            least = margins[order[int(np.clip(beyond, FEWEST_HITS, len(order) - 1))]]
            self.level = float(np.nextafter(least, -np.inf))

    def _refit(self, scores: np.ndarray, weights: np.ndarray) -> None:
        """Each population takes the hits that it was likeliest to give, so that a poor one can still improve."""
        density = lambda mixture: np.maximum(mixture.log_ratio(scores), mixture.broadened.log_ratio(scores))
        owners = np.argmax([density(population.mixture) for population in self.populations], axis=0)
        earlier, self.populations, clipped = self.populations, [], np.minimum(weights, MOST_SHARE * weights.sum())
        for number, population in enumerate(earlier):
            own = owners == number
            mass = clipped[own].sum() / clipped.sum()
            if isinstance(population.mixture, Bent):
                sample = Sample.join([population.sample.faded(BENT_FADING), Sample.of_hits(scores, weights)])
                self.populations.append(Population(sample, fit_bent(*sample, self._rng), mass))
                continue
            if population.mixture is self._faces or own.sum() < FEWEST_HITS:
                self.populations.append(population._replace(mass=mass))
                continue
            faded = population.sample.faded(FADING)
            basis = None if population.basis is None else self._directions.basis
            self._add(Sample.join([faded, Sample.of_hits(scores[own], weights[own])]), mass, basis)
