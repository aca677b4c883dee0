"""Scouts: a few solves far towards the inputs' extremes, to find what ordinary samples are likely to miss.

They never enter an average. They raise a *doubt*, which widens the bar. A scout whose doubt matters is *traced*: the
model is solved along the ray from the centre to it, which shows how far in the surprise begins.

If the surprise is near enough to matter, *explorers* follow: more points like the scouts, enough to show the rare
region's direction. Importance sampling (``proposals.py``) then covers it. A ``Probe`` holds any such points.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from nnmc_lib.estimator import intervals
from nnmc_lib.estimator.proposals import Mixture, Proposal, Wider
from nnmc_lib.estimator.statistic import Statistic
from nnmc_lib.estimator.tally import Moments
from nnmc_lib.execution.runner import Runner
from nnmc_lib.inputs.points import SCOUT_WIDTH, from_scores, normal_scores, sobol_points
from nnmc_lib.inputs.tables import Table
from nnmc_lib.solvers.evaluator import Evaluation, Evaluator
from nnmc_lib.streams import Stream

SCOUTS = 64  # see SCOUT_WIDTH
TABLE_SCOUTS, SMALL_TABLE = 24, 100  # the most extreme rows to visit; no row of a small table escapes the samples
# Shares of a scout's distance. The first is in the bulk, and the normal's tail falls about threefold in one step.
RADII = 1.15 ** np.arange(-8.0, 1)
# The worst scouts that count for each integrand, so that one's smooth growth can't hide another's jump. Each may cost
# a ray of solves. Set by trial on the coverage benchmark.
RIVALS = 3
# To find a region's direction takes about four hits for each input, and there is a hit in every 15 points.
EXPLORERS_PER_INPUT, FEWEST_EXPLORERS, MOST_EXPLORED_INPUTS = 64, 256, 256
FEWEST_HITS, MOST_HIT_SHARE = 3, 1 / 3  # a region that holds more of the widened points isn't rare
# In normal scores. To sample a region this far out in an unknown direction, the best width is the root of 1 + 9 / d.
TYPICAL_DISTANCE = 3


@dataclass(frozen=True, eq=False)
class Probe:
    """Some points of the unit cube that were solved on purpose, and the results as (points, copies, m)."""

    unit: np.ndarray
    solved: Evaluation

    def __getitem__(self, rows: list[int]) -> Probe:
        outputs, _, coarse = self.solved
        return Probe(self.unit[rows], Evaluation(outputs[rows], None, None if coarse is None else coarse[rows]))

    @staticmethod
    def join(probes: list[Probe]) -> Probe:
        outputs, _, coarse = zip(*(probe.solved for probe in probes), strict=True)
        solved = Evaluation(np.concatenate(outputs), None, None if coarse[0] is None else np.concatenate(coarse))
        return Probe(np.concatenate([probe.unit for probe in probes]), solved)


class Doubt(NamedTuple):
    """What scouts add to the half-widths of one term."""

    traced: np.ndarray
    untraced: np.ndarray  # more, which tracing would mostly remove
    suspects: np.ndarray  # for each integrand, the scout that is behind ``untraced``


@dataclass(frozen=True)
class Scouts:
    """The scouts of a call, numbered through ``probes``, and the rays of those that have been traced."""

    probes: tuple[Probe, ...] = ()
    rays: Mapping[int, Probe] = field(default_factory=dict)
    widened: int = 0  # how many of them are widened Sobol points

    def joined_by(self, probes: Iterable[Probe]) -> Scouts:
        """With these too. Extreme samples of earlier terms serve as scouts, so that nothing seen is forgotten."""
        known = {row.tobytes() for probe in self.probes for row in probe.unit}
        new = list({p.unit.tobytes(): p for p in probes if p.unit.tobytes() not in known}.values())
        return dataclasses.replace(self, probes=(*self.probes, Probe.join(new))) if new else self

    def doubt(
        self, integrands_at: Callable[[Probe], np.ndarray], moments: Moments, share: float, shape: tuple[int, ...]
    ) -> Doubt | None:
        """For a term whose samples have these moments."""
        if not self.probes:
            return None
        at_scouts = np.concatenate([integrands_at(probe) for probe in self.probes])
        doubts = intervals.point_doubt(at_scouts, moments, share)
        if not doubts.any():
            return None
        doubts *= doubts >= np.sort(doubts, axis=0)[-min(RIVALS, len(doubts))]
        traced = np.zeros(doubts.shape[1])
        for scout, ray in self.rays.items():
            along = np.vstack([integrands_at(ray), at_scouts[scout]])
            traced, doubts[scout] = np.maximum(traced, intervals.ray_doubt(along, RADII, moments, share)), 0
        with np.errstate(invalid="ignore"):
            untraced = np.fmax(doubts.max(0) - traced, 0)
        return Doubt(*(part.reshape(shape) for part in (traced, untraced, doubts.argmax(0))))

    def reach(self, confidence: float) -> float | None:
        """The least probability of a half-space that the scouts meet with this confidence."""
        if not self.widened:
            return None
        return float(special.ndtr(SCOUT_WIDTH * special.ndtri(1 - (1 - confidence) ** (1 / self.widened))))


class Scouting:
    """Sends scouts out, for one problem and statistic."""

    def __init__(self, runner: Runner, statistic: Statistic, solver: Evaluator) -> None:
        self._runner, self._statistic, self._solver = runner, statistic, solver
        # A table's coordinate picks a row, so its ends are nothing special.
        ordered = [np.full(group.dimension, not isinstance(group, Table)) for group in runner.space.groups]
        self.coordinates = np.repeat(np.concatenate(ordered or [np.zeros(1, bool)]), statistic.cubes)

    def scout(self, stream: Stream, count: int) -> Scouts:
        """This many widened points, and as many of the tables' extreme rows at most."""
        most, count = count, count * bool(self.coordinates.any())
        probes = [self.explore(stream, count)] if count else []
        if len(rows := self._extreme_rows(stream)[: min(TABLE_SCOUTS, most)]):
            probes.append(self.solve(rows, np.ones(len(rows))))
        return Scouts(tuple(probes), widened=count)

    def visit(self, scouts: Scouts, unit: np.ndarray) -> Scouts:
        """With scouts at these points too, where another level has found its extremes."""
        known = {row.tobytes() for probe in scouts.probes for row in probe.unit}
        unit = unit[[row.tobytes() not in known for row in unit]]
        return scouts.joined_by([self.solve(unit, np.zeros(len(unit)))]) if len(unit) else scouts

    def trace(self, scouts: Scouts, which: Iterable[int]) -> Scouts:
        rays, places = dict(scouts.rays), np.concatenate([probe.unit for probe in scouts.probes])
        for scout in which:
            ray = from_scores(RADII[:-1, None] * normal_scores(places[scout]))
            rays[scout] = self.solve(np.where(self.coordinates, ray, places[scout]), np.zeros(len(ray)))
        return dataclasses.replace(scouts, rays=rays)

    @property
    def can_explore(self) -> bool:
        return 0 < self.coordinates.sum() <= MOST_EXPLORED_INPUTS

    @property
    def fewest_explorers(self) -> int:
        return max(EXPLORERS_PER_INPUT * int(self.coordinates.sum()), FEWEST_EXPLORERS)

    def proposal(self, explorers: Probe, hits: np.ndarray) -> Proposal:
        """One that covers the explorers that ``hits`` marks. If they show no direction, it is wider in all."""
        scores = normal_scores(explorers.unit[hits][:, self.coordinates])
        directed = Mixture.around(self.coordinates, scores) if len(scores) >= FEWEST_HITS else None
        return directed or Wider(self.coordinates, (1 + TYPICAL_DISTANCE**2 / self.coordinates.sum()) ** 0.5)

    def explore(self, stream: Stream, count: int) -> Probe:
        """Solve at widened Sobol points."""
        uniform = sobol_points(len(self.coordinates), stream, count)
        unit, weights = Wider(self.coordinates, SCOUT_WIDTH).move(uniform)
        assert weights is not None
        probe = self.solve(unit, np.zeros(count))
        self._runner.failures.require_negligible(np.mean(weights * np.isnan(probe.solved.outputs[..., 0]).any(1)))
        return probe

    def _extreme_rows(self, stream: Stream) -> np.ndarray:
        """Points at each large table's extreme rows. The other inputs are random, since at its median one may be 0."""
        space, cubes = self._runner.space, self._statistic.cubes
        found = [
            (cubes * part.start, place)
            for group, part in zip(space.groups, space.unit_slices, strict=True)
            if isinstance(group, Table) and len(group.rows) > SMALL_TABLE
            for place in group.extreme_rows()
        ]
        unit = sobol_points(len(self.coordinates), stream.child(1), len(found)) if found else np.empty((0, 0))
        for point, (coordinate, place) in zip(unit, found, strict=True):
            point[coordinate] = place
        return unit

    @np.errstate(all="ignore")  # this far out, a model's overflows are no news to its author
    def solve(self, unit: np.ndarray, weights: np.ndarray) -> Probe:
        """A weight of zero lets a solve fail, and keeps it from training a surrogate."""
        space, statistic, blocks = self._runner.space, self._statistic, list[Evaluation]()
        size = statistic.samples_in_block(max(space.width, 1))
        for rows in (slice(start, start + size) for start in range(0, len(unit), size)):
            blocks.append(self._solver(statistic.values(space, unit[rows]), weights[rows].repeat(statistic.copies)))
        return Probe(unit, Evaluation.joined(blocks).by_sample(statistic.copies))


def rare_region(sizes: np.ndarray) -> np.ndarray:
    """Which explorers lie in the region that adds most to an integrand's variance, given its size at each.

    If the k largest of n are those in some half-space, its probability follows from k / n, in any dimension.
    """
    order = np.argsort(-np.nan_to_num(sizes))[: int(MOST_HIT_SHARE * len(sizes))]
    probabilities = special.ndtr(SCOUT_WIDTH * special.ndtri(np.arange(1, len(order) + 1) / len(sizes)))
    spreads = np.nan_to_num(sizes[order]) * np.sqrt(probabilities)
    hits = np.zeros(len(sizes), bool)
    hits[order[: FEWEST_HITS + np.argmax(spreads[FEWEST_HITS - 1 :])]] = True
    return hits & (sizes > 0)
