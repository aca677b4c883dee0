"""Sobol's sensitivity indices."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, Unpack

import numpy as np

from nnmc_lib.estimate import Shortfall, SobolResult
from nnmc_lib.estimator.statistic import Statistic
from nnmc_lib.inputs.space import InputSpace, slices
from nnmc_lib.models.problems import Problem, require_problem
from nnmc_lib.outputs import Layout, spread
from nnmc_lib.statistics.call import Answer, Options, estimate, warn_of
from nnmc_lib.statistics.screening import MANY_INPUTS, PILOT_SAMPLES, MinorInputs
from nnmc_lib.statistics.spread import variance_from

MAX_SOBOL_INTEGRANDS = 100_000  # inputs times outputs, which keeps a block of samples within memory
TYPICAL_INDEX = 0.1
FEWEST_FRESH_SAMPLES = 128  # for a second start: enough for an ODE's pilot, scouts and a first error bar
INDEX_SENSITIVITY = 3  # an index moves by up to about this many times a shift of the outputs, over their spread


@dataclass(frozen=True, eq=False, kw_only=True)
class SobolIndices(Statistic):
    """Pick and freeze: solve at two points A and B, and at A with each group of inputs taken from B.

    The estimators are Saltelli's for first-order indices and Jansen's for total ones.
    """

    name, moment, cubes, dimensionless = "Sobol index", 2, 2, True

    from_b: np.ndarray  # for each copy of a sample, which columns of the inputs it takes from B
    may_screen: bool = True
    minor: MinorInputs | None = None  # the inputs that share the last copy

    @staticmethod
    def of(space: InputSpace) -> SobolIndices:
        every, masks = np.arange(space.width), []
        for group, part in zip(space.groups, space.column_slices, strict=True):
            masks += [np.isin(every, chosen) for chosen in (every[part] if group.independent else [every[part]])]
        return SobolIndices(from_b=np.array([np.zeros(space.width, bool), np.ones(space.width, bool), *masks]))

    @property
    def copies(self) -> int:
        return len(self.from_b)

    @property
    def screening_samples(self) -> int:
        return PILOT_SAMPLES if self.may_screen and self.copies - 2 >= MANY_INPUTS else 0

    def screened(self, outputs: np.ndarray, layout: Layout, atol: np.ndarray) -> Self:
        self._require_few_integrands(layout)
        if (minor := MinorInputs.found(outputs, atol)) is None:
            return self
        return replace(self, from_b=np.vstack([self.from_b[:2], minor.masks(self.from_b[2:])]), minor=minor)

    def calibrated(self, outputs: np.ndarray, layout: Layout) -> Self:
        self._require_few_integrands(layout)
        return super().calibrated(outputs, layout)

    def _require_few_integrands(self, layout: Layout) -> None:
        if (size := self.copies * layout.size) > MAX_SOBOL_INTEGRANDS:
            raise ValueError(
                f"Inputs times outputs come to {size:,}; the limit for Sobol indices is {MAX_SOBOL_INTEGRANDS:,}."
            )

    def values(self, space: InputSpace, unit: np.ndarray) -> np.ndarray:
        # Interleaved, so that each input's two coordinates are neighbours in the Sobol sequence.
        a, b = (space.transform(unit[:, first::2]) for first in (0, 1))
        values, (copies, columns) = a[:, None].repeat(self.copies, 1), self._taken_from_b
        values[:, copies, columns] = b[:, columns]
        return values.reshape(-1, a.shape[-1])

    @cached_property
    def _taken_from_b(self) -> tuple[np.ndarray, ...]:
        return self.from_b.nonzero()

    def integrands(self, outputs: np.ndarray) -> np.ndarray:
        scaled = self.standardised(outputs)
        a, b, change = scaled[:, :1], scaled[:, 1:2], scaled[:, 2:] - scaled[:, :1]
        return np.concatenate([(a + b) / 2, (a**2 + b**2) / 2, b * change, change**2 / 2], axis=1)

    @np.errstate(divide="ignore", invalid="ignore")
    def conclude(self, means: np.ndarray, half_widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        variance, half_width = variance_from(means, half_widths)
        index = np.nan_to_num(means[2:] / variance).clip(0, 1)
        return index, np.where(
            variance > half_width, (half_widths[2:] + index * half_width) / (variance - half_width), 1
        ).clip(0, 1)

    def of_constant(self) -> float:
        return np.nan

    def guess(self, outputs: np.ndarray, layout: Layout) -> np.ndarray:
        return np.full((1, outputs.shape[1]), TYPICAL_INDEX)

    def sensitivity(self, outputs: np.ndarray) -> np.ndarray:
        return spread(outputs) / INDEX_SENSITIVITY


def sobol_indices(problem: Problem, *, rtol: float = 0, atol: Any = 1e-2, **options: Unpack[Options]) -> SobolResult:
    """Sensitivity analysis: each input's first-order and total Sobol index.

    It takes the options of :func:`expectation`. A sample costs two solves, and one more for each input. Among 50
    inputs or more, those that hardly matter share one solve, and get an upper bound as their error. Where the
    output is constant the indices are undefined: they come back as NaN, with a warning.

    Returns
    -------
    SobolResult
        Its ``first_order`` and ``total_order`` map each input's name to an :class:`Estimate` of its index.

    Examples
    --------
    >>> from scipy import stats
    >>> from nnmc_lib import Model, sobol_indices
    >>> inputs = {"a": stats.norm(), "b": stats.norm()}
    >>> model = Model(lambda p: p["a"] + 2 * p["b"], inputs, vectorized=True)
    >>> round(sobol_indices(model, rng=0).first_order["b"].value, 1)
    0.8
    """
    require_problem(problem)
    if not problem.space.groups:
        raise ValueError("Sobol indices need at least one random input.")
    if len(problem.space.groups) == 1 and not problem.space.groups[0].independent:
        message = (
            "All the inputs form one dependent group, whose index is 1. Give independent ones entries of their own."
        )
        warnings.warn(message, stacklevel=2)
    answer = estimate(problem, SobolIndices.of(problem.space), rtol, atol, **options)
    if isinstance(answer, Answer):  # and not from finished runs
        answer = _for_every_input(answer, options)
    groups = problem.space.groups
    shapes = [group.variables[0].shape if group.independent else () for group in groups] * 2
    rows = slices(int(np.prod(shape)) for shape in shapes)
    estimates = [
        answer.rows(np.arange(row.start, row.stop).reshape(shape)) for row, shape in zip(rows, shapes, strict=True)
    ]
    first, total = (
        dict(zip((group.name for group in groups), estimates[start:], strict=False)) for start in (0, len(groups))
    )
    one = estimates[0]
    if any(np.isnan(value).any() for _, value in one.fields(one.value)):
        warnings.warn("Sobol indices are undefined where the output is constant, and are NaN there.", RuntimeWarning, 2)
    return SobolResult(
        first,
        total,
        bool(one.converged),
        one.shortfall,
        one.method,
        one.solves,
        one.seconds,
        one.surrogate,
        dict(zip(first, shapes, strict=False)),
    )


def _for_every_input(answer: Answer, options: Options) -> Answer:
    """If the inputs that shared a solve turn out to matter, the call starts again with a solve for each."""
    runner, statistic, goal = answer.runner, answer.statistic, answer.goal
    if not isinstance(statistic, SobolIndices) or statistic.minor is None:
        return answer
    found = statistic.minor.for_every_input(answer.conclusion)
    answer = answer._replace(conclusion=found)
    if not answer.details["converged"] or not (found.error() > goal.tolerance(found.value, runner.layout)).any():
        return answer
    whole, left = replace(SobolIndices.of(runner.space), may_screen=False), int(runner.limit - runner.solves)
    if left < FEWEST_FRESH_SAMPLES * whole.copies:
        warn_of(Shortfall.MAX_SOLVES, whole, runner.limit, stacklevel=3)
        return answer._replace(details=answer.details | {"converged": False, "shortfall": Shortfall.MAX_SOLVES})
    budget: Options = {"max_solves": left} if options.get("max_solves") else {}
    again = estimate(runner.problem, whole, goal.rtol or 0, goal.atol, **options | budget)
    again.runner.solves += runner.solves
    again.details["seconds"] += answer.details["seconds"]
    return again
