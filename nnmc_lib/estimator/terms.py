"""The estimator's one unit: the mean of a statistic's integrands for one evaluator, less those for another."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nnmc_lib.estimator import intervals
from nnmc_lib.estimator.reports import Size
from nnmc_lib.estimator.samplers import Points, Sampler
from nnmc_lib.estimator.scouts import Doubt, Probe, Scouts
from nnmc_lib.estimator.statistic import BLOCK_NUMBERS, Count, Statistic
from nnmc_lib.estimator.tally import Tally
from nnmc_lib.execution.failures import flat_bounds
from nnmc_lib.execution.runner import Runner
from nnmc_lib.inputs.groups import EDGE
from nnmc_lib.solvers.evaluator import Evaluation, Evaluator
from nnmc_lib.surrogates.runs import Runs

# The sources of error that a result names.
SAMPLING, SURROGATE_MEAN, ROUNDING, FAILURES = "sampling", "surrogate mean", "rounding", "failures"

BLOCK_SAMPLES = 2**15  # enough for NumPy's overheads not to show
FIRST_BLOCK = 64  # samples: before it, the output's size may not be known
TEST_RUNS = 2048  # enough to place a 95% prediction interval to half a point
KEPT_EXTREMES = 16  # samples that serve later terms as scouts: both ends of the range of eight integrands


class TermError(NamedTuple):
    """How far a term's means, (c, m), may be from the true ones."""

    random: np.ndarray  # from sampling, and so independent of other terms'
    systematic: np.ndarray | float = 0.0  # from the solver's errors
    doubt: Doubt | None = None  # from what scouts have found
    failures: np.ndarray | float = 0.0  # from the solves that failed, which may lie anywhere within the bounds
    more_failures: np.ndarray | float = 0.0  # from not knowing how often they fail


class Unknown(NamedTuple):
    """The integrands of a failed solve count as the middle of their range, and may be off by half of it."""

    middle: np.ndarray
    reach: np.ndarray


@dataclass(frozen=True)
class KnownTerm:
    """A term whose means need no samples, such as a polynomial's."""

    source: str
    means: np.ndarray
    error: np.ndarray


class Term:
    """A mean that is estimated from a growing set of points."""

    def __init__(
        self,
        source: str,
        runner: Runner,
        statistic: Statistic,
        sampler: Sampler,
        evaluator: Evaluator,
        control: Evaluator | None = None,
        fit: intervals.FitRecord | None = None,
    ) -> None:
        """``control`` is a control variate, subtracted at the same points. ``fit`` is what its training showed."""
        self.source, self.statistic, self.sampler = source, statistic, sampler
        self.evaluator, self.control, self._fit, self._runner = evaluator, control, fit, runner
        self.sizes = [Size(0, 0)]
        self.tally = Tally()
        self.extremes: list[Probe] = []
        self.surprises: list[np.ndarray] = []  # points in a part of a rare event that the proposal missed
        self.fresh_runs: list[Runs] = []  # its first solves, if it has a control: they can test that
        self.fresh_error = np.zeros(())  # the solver's largest among them
        self._at_probes: dict[Probe, np.ndarray] = {}

    @property
    def size(self) -> Size:
        return self.sizes[-1]

    @property
    def solved(self) -> bool:
        """Whether its samples are solves. Otherwise they only call a surrogate."""
        return self.evaluator.solves > 0

    @property
    def means(self) -> np.ndarray:
        return self._by_integrand(self.tally.origin + self.tally.replicates.mean)

    # Growing

    def grow(self, size: Size) -> None:
        """Lengthen the replicates, or add more of them."""
        replicates = range(self.size.replicates if size.length == self.size.length else 0, size.replicates)
        if 2 * self.size.length == size.length:
            self.tally.replicates.mark_halfway(replicates)
        for start, stop in self._blocks(size, len(replicates)):
            # One point of each replicate may already be more than a block, as for Sobol indices of many inputs.
            together = self._block_samples if self.tally.samples else len(replicates)
            for some in (replicates[first : first + together] for first in range(0, len(replicates), together)):
                self._add(some, self._draw(some, start, stop))
            if 2 * stop == size.length:
                self.tally.replicates.mark_halfway(replicates)
        self.sizes.append(size)
        self._runner.failures.require_negligible(self.tally.failed_weight / size.samples, self.sampler.negligible)

    def first_outputs(self, size: Size) -> np.ndarray:
        """The outputs of the block with which growing to this size would begin, without tallying them."""
        points = self._draw(range(size.replicates), *next(self._blocks(size, size.replicates)))
        outputs = self._evaluate(self.evaluator, self._values(points.unit), points.weights).outputs
        return outputs[~np.isnan(outputs[:, 0, 0])].reshape(-1, outputs.shape[-1])

    def retallied(self, statistic: Statistic) -> Term:
        """The same points for another statistic. They are cut into the same blocks, so ``Memory`` has their solves."""
        term = Term(self.source, self._runner, statistic, self.sampler, self.evaluator, self.control, self._fit)
        for size in self.sizes[1:]:
            term.grow(size)
        return term

    def _blocks(self, size: Size, replicates: int) -> Iterator[tuple[int, int]]:
        """Ranges of positions within the replicates. One ends halfway, where the sums are noted."""
        start = 0 if size.length == self.size.length else self.size.length
        for end in (size.length,) if self.sampler.independent else (size.length // 2, size.length):
            while start < end:
                stop = min(start + 2 ** int(math.log2(max(self._block_samples // replicates, 1))), end)
                yield start, stop
                start = stop

    @property
    def _block_samples(self) -> int:
        space, first = self._runner.space, self.solved and not self.tally.samples
        numbers = max(0 if first else 2 * self._runner.layout.size, space.width, space.dimension)
        return min(self.statistic.samples_in_block(numbers), FIRST_BLOCK if first else BLOCK_SAMPLES)

    def _draw(self, replicates: range, start: int, stop: int) -> Points:
        units, weights = zip(*(self.sampler.draw(replicate, start, stop) for replicate in replicates), strict=True)
        return Points(np.concatenate(units), None if weights[0] is None else np.concatenate(weights))

    def _values(self, unit: np.ndarray) -> np.ndarray:
        return self.statistic.values(self._runner.space, unit)

    def _evaluate(self, evaluator: Evaluator, values: np.ndarray, weights: np.ndarray | None) -> Evaluation:
        """With each part as (samples, copies, m)."""
        copies = self.statistic.copies
        return evaluator(values, None if weights is None else np.repeat(weights, copies)).by_sample(copies)

    def _add(self, replicates: range, points: Points) -> None:
        """Tally a block, which holds equally many points of each replicate in turn."""
        values, weights, tally = self._values(points.unit), points.weights, self.tally
        solved = self._evaluate(self.evaluator, values, weights)
        controls = None if self.control is None else self._evaluate(self.control, values, None).outputs
        if controls is not None and tally.samples < min(TEST_RUNS, BLOCK_NUMBERS / controls.shape[-1]):
            self._keep_fresh(values, solved, weights)
        failed_weight = 0.0
        if self._bounds_failures:
            unknown = _failed(solved.outputs) & (solved.coarse is None or ~_failed(solved.coarse))
            tally.unknown_weight += unknown.sum() if weights is None else weights @ unknown
        elif weights is not None and (failed := _failed(solved.change)).any():
            # A failed solve gets a harmless output and no weight. What it may have held goes into the bar.
            failed_weight, weights = weights[failed].sum(), weights * ~failed
            solved = _patched(solved, failed, self.statistic.centre)
        rows = np.arange(len(points.unit) + 1, step=len(points.unit) // len(replicates))
        parts = [slice(*ends) for ends in pairwise(rows)]
        tally.failed_weight += failed_weight
        subtracted = [outputs for outputs in (solved.coarse, controls) if outputs is not None]
        if weights is not None and not self.sampler.normalised:
            self._aim_at_event(points.unit, solved.outputs, weights, whole=not subtracted)
        sums: Iterable[np.ndarray]
        if isinstance(self.statistic, Count):
            sums = self._add_counts(self.statistic, parts, solved, subtracted, weights)
            tally.left_out = tally.left_out + failed_weight
        else:
            sums = self._add_moments(parts, Points(points.unit, weights), solved, subtracted, failed_weight)
        for replicate, part, total in zip(replicates, parts, sums, strict=True):
            weight = weights[part].sum() if weights is not None and self.sampler.normalised else part.stop - part.start
            tally.replicates.add(replicate, total, float(weight))
        tally.samples += len(points.unit)

    def _aim_at_event(self, unit: np.ndarray, outputs: np.ndarray, weights: np.ndarray, *, whole: bool) -> None:
        """Points that are aimed at a rare event measure only how the outcomes differ from the ordinary one."""
        statistic, centre = self.statistic, self.statistic.centre[None, None]
        ordinary = statistic.totals(centre, None) if isinstance(statistic, Count) else statistic.integrands(centre)
        self.tally.origin = ordinary.ravel() * float(whole)
        self.surprises += list(unit[self.sampler.surprising(outputs[:, 0], weights, self.tally.samples + len(unit))])

    def _keep_fresh(self, values: np.ndarray, solved: Evaluation, weights: np.ndarray | None) -> None:
        """The first point of each sample, unless its solve failed."""
        outputs = solved.change[:, 0]
        runs = Runs(values[:: self.statistic.copies], outputs, np.ones(len(outputs)) if weights is None else weights)
        self.fresh_runs.append(runs[~np.isnan(outputs[:, 0])])
        if solved.errors is not None:
            self.fresh_error = np.fmax(self.fresh_error, np.fmax.reduce(abs(solved.errors[:, 0])))

    def _add_counts(
        self,
        statistic: Count,
        parts: list[slice],
        solved: Evaluation,
        subtracted: list[np.ndarray],
        weights: np.ndarray | None,
    ) -> Iterator[np.ndarray]:
        if solved.errors is not None:
            moved = statistic.solver_totals(solved.outputs, abs(solved.errors), weights)
            self.tally.solver_errors = self.tally.solver_errors + moved.ravel()
        for part in parts:
            weighed = None if weights is None else weights[part]
            totals = [self._totals(statistic, outputs[part], weighed) for outputs in (solved.outputs, *subtracted)]
            ordinary = 0 if weighed is None else weighed.sum() * self.tally.origin
            yield (totals[0] - sum(totals[1:])).ravel() - ordinary

    def _totals(self, statistic: Count, outputs: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        if not (self._bounds_failures and (failed := _failed(outputs)).any()):
            return statistic.totals(outputs, weights)
        weights = np.ones(len(outputs)) if weights is None else weights
        return statistic.totals(outputs[~failed], weights[~failed]) + (weights @ failed) * self._unknown.middle

    def _add_moments(
        self, parts: list[slice], points: Points, solved: Evaluation, subtracted: list[np.ndarray], failed_weight: float
    ) -> list[np.ndarray]:
        tally, (outputs, errors, _) = self.tally, solved
        integrands = self._bounded_integrands(outputs)
        if errors is not None:
            moved = abs(self._integrands(outputs + errors) - integrands)
            moved = moved if points.weights is None else moved * points.weights[:, None]
            tally.solver_errors = tally.solver_errors + moved.sum(0)
        for other in subtracted:
            integrands = integrands - self._bounded_integrands(other)
        on_face = np.zeros(0, int)
        if points.weights is not None:
            integrands = self._weighted(integrands, points.weights, failed_weight)
            if self.sampler.count is None:
                # A point that stopped at a face of the cube understates the tail beyond: by up to twice itself.
                on_face = np.flatnonzero((abs(points.unit - 0.5) >= 0.5 - EDGE).any(1))
                tally.left_out = tally.left_out + 2 * abs(integrands[on_face]).sum(0)
        range_before = tally.moments.low, tally.moments.high
        tally.moments.add(integrands)
        if self._watches_tails:
            tally.tails.add(np.fmax(self._tail_sizes(outputs), 0), points.weights, on_face.tolist())
            self._keep_extremes(Probe(points.unit, solved), integrands, *range_before)
            if self.control is None and not self._runner.space.discrete and not self.sampler.independent:
                tally.jumps.add(points.unit, integrands)
        return [integrands[part].sum(0) for part in parts]

    @property
    def _bounds_failures(self) -> bool:
        return self.solved and self._runner.problem.on_failure == "bound"

    @cached_property
    def _unknown(self) -> Unknown:
        least, most = self.statistic.integrand_range(*flat_bounds(self._runner.problem, self._runner.layout))
        with np.errstate(invalid="ignore"):
            return Unknown(np.nan_to_num((least + most) / 2, posinf=0, neginf=0), (most - least) / 2)

    def _bounded_integrands(self, outputs: np.ndarray) -> np.ndarray:
        integrands = self._integrands(outputs)
        if self._bounds_failures:
            return np.where(_failed(outputs)[:, None], self._unknown.middle.ravel(), integrands)
        return integrands

    def _weighted(self, integrands: np.ndarray, weights: np.ndarray, failed_weight: float) -> np.ndarray:
        """Self-normalised importance sampling. Its error is that of the weighted deviations from the mean."""
        tally = self.tally
        if not tally.samples and self.sampler.normalised:
            tally.origin = np.average(integrands, 0, weights)
        deviations = integrands - tally.origin
        if failed_weight:
            tally.left_out = tally.left_out + failed_weight * abs(deviations).max(0)
        return deviations * weights[:, None]

    @property
    def _watches_tails(self) -> bool:
        """Tails and jumps need no watching in a surrogate, an enumeration or an indicator."""
        return self.solved and self.statistic.moment > 0 and self.sampler.count is None

    def _integrands(self, outputs: np.ndarray) -> np.ndarray:
        return self.statistic.integrands(outputs).reshape(len(outputs), -1)

    @np.errstate(over="ignore")
    def _tail_sizes(self, outputs: np.ndarray) -> np.ndarray:
        """What must have a mean for the statistic to exist. It is enough if a series' largest entry has one."""
        statistic, layout = self.statistic, self._runner.layout
        deviations = layout.largest_in_series(abs(outputs[:, 0] - statistic.centre))
        return (deviations / layout.largest_in_series(statistic.scale)) ** statistic.moment

    def _keep_extremes(self, block: Probe, integrands: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        """Keep the samples that have widened an integrand's range from ``low`` to ``high``."""
        moments = self.tally.moments
        lower, higher = (np.flatnonzero(wider)[:KEPT_EXTREMES] for wider in (moments.low < low, moments.high > high))
        rows = np.unique(np.r_[integrands[:, lower].argmin(0), integrands[:, higher].argmax(0)])
        self.extremes += [block[[row]] for row in rows[-KEPT_EXTREMES:]]
        del self.extremes[:-KEPT_EXTREMES]

    # Reporting

    def error(self, confidence: float, scouts: Scouts, outlook: intervals.Outlook) -> TermError:
        tally, counts, fit = self.tally, isinstance(self.statistic, Count), self._fit
        may_jump = self.solved or self._runner.space.discrete
        half_width = intervals.sampling_half_width(tally, self.sampler, confidence, counts=counts, may_jump=may_jump)
        half_width, doubt = self._by_integrand(half_width), None
        if not counts and self.sampler.count is None:
            share = intervals.unseen_share(confidence, tally.samples)
            floor = intervals.binomial_floor(share, self.sampler, half_width.size) + np.zeros(half_width.size)
            half_width = np.maximum(half_width, self.statistic.indicators * self._by_integrand(floor))
            if fit is not None:
                half_width = np.maximum(
                    half_width, intervals.fit_error_floor(tally.moments, fit, share, half_width.shape)
                )
                half_width = np.maximum(
                    half_width, intervals.learnt_jump_floor(fit, share * self.sampler.heaviest_weight)
                )
            if self.solved:
                few = intervals.few_samples_floor(confidence, self.witnessed + scouts.widened, outlook.spread)
                beside = np.maximum(few, share * outlook.jump)
                half_width = np.maximum(
                    half_width, beside * (1 if self.sampler.normalised else self.sampler.unseen_weight)
                )
            doubt = scouts.doubt(lambda probe: self.at(probe, share), tally.moments, share, half_width.shape)
        solver = tally.solver_errors / tally.samples
        solver = self._by_integrand(solver) if solver.ndim else 0.0
        return TermError(half_width, solver, doubt, *self._failure_errors(confidence, outlook))

    @property
    def witnessed(self) -> int:
        """The samples that would have shown a feature: its own, and those from which this call fitted its control."""
        trained = self._fit.runs // self.statistic.copies if self._fit is not None and self._fit.own else 0
        return self.size.samples + trained

    def _failure_errors(self, confidence: float, outlook: intervals.Outlook) -> list[np.ndarray | float]:
        tally = self.tally
        expected = tally.unknown_weight or (outlook.first_hand and self._runner.failures.count)
        if not (self._bounds_failures and expected):
            return []
        seen = most = tally.unknown_weight / tally.samples
        if self.sampler.count is None:
            most = intervals.most_failing(confidence, tally.unknown_weight, tally.samples, self.sampler)
        return [share * self._unknown.reach if share > 0 else 0.0 for share in (seen, most - seen)]

    @np.errstate(over="ignore", invalid="ignore")
    def at(self, probe: Probe, share: float) -> np.ndarray:
        """The integrands at points that were solved apart, weighted as if they had been samples. NaN if one failed."""
        if probe not in self._at_probes:
            predicted = lambda surrogate: self._evaluate(surrogate, self._values(probe.unit), None)
            outputs, _, coarse = probe.solved if self.solved else predicted(self.evaluator)
            integrands = self._integrands(outputs) - (0 if coarse is None else self._integrands(coarse))
            if self.control is not None:
                integrands = integrands - self._integrands(predicted(self.control).outputs)
            self._at_probes[probe] = integrands - self.tally.origin
        return self._at_probes[probe] * self.sampler.weights_at(probe.unit, share)[:, None]

    def heavy(self, significance: float) -> np.ndarray:
        """For each component of the output, whether its tails may be too heavy for the statistic to exist."""
        if not self._watches_tails:
            return np.zeros(self._runner.layout.size, bool)
        heavy = intervals.heavy_tails(self.tally.tails, significance) | intervals.heavy_at_edge(self.tally.tails)
        return self._runner.layout.repeat_in_series(heavy)

    def _by_integrand(self, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(-1, self._runner.layout.size)


def _failed(outputs: np.ndarray) -> np.ndarray:
    """The samples in which a solve has failed."""
    return np.isnan(outputs[..., 0]).any(1)


def _patched(solved: Evaluation, failed: np.ndarray, harmless: np.ndarray) -> Evaluation:
    patch = lambda part, filler: None if part is None else np.where(failed[:, None, None], filler, part)
    outputs = np.where(failed[:, None, None], harmless, solved.outputs)
    return Evaluation(outputs, patch(solved.errors, 0), patch(solved.coarse, harmless))
