"""What the estimator needs to know of a statistic: what to average, and what follows from the means.

Shapes: outputs arrive as (samples, copies, m), where m counts the output's components and a sample has one copy
unless the statistic solves it at several related points. The things to average are *integrands*, (c, m) for each
sample. The statistic's value is (v, m).
"""

import dataclasses
import itertools
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from nnmc_lib.estimator.events import Event
from nnmc_lib.inputs.space import InputSpace
from nnmc_lib.outputs import Layout, spread

BLOCK_NUMBERS = 2**21  # 16 MB. Much larger arrays go back to the system when freed, and are slow to get again
LEAST_GUESS = 0.03  # of the spread: about the error of a mean of the fewest samples, so a smaller guess is luck


@dataclass(frozen=True, eq=False, kw_only=True)
class Statistic:
    """A statistic that is a function of some means. A subclass needs a ``name``, ``integrands`` and ``conclude``."""

    name: ClassVar[str]
    moment: ClassVar[int] = 1  # it exists if this moment of the output does; 0 if it always exists
    linear: ClassVar[bool] = False  # whether it is the mean itself, which some surrogates know exactly
    dimensionless: ClassVar[bool] = False
    has_tails: ClassVar[bool] = False  # whether it may hang on a rare event, and so has ``tails`` and ``event``
    cubes: ClassVar[int] = 1  # how many independent draws of the inputs make one sample

    # Integrands are taken about this centre and in this scale, so that offsets and units cost no digits.
    centre: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scale: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def copies(self) -> int:
        """How many points are solved for one sample."""
        return 1

    def samples_in_block(self, numbers: int) -> int:
        """How many to handle at once, if each copy has so many numbers."""
        return max(BLOCK_NUMBERS // (self.copies * numbers), 1)

    def values(self, space: InputSpace, unit: np.ndarray) -> np.ndarray:
        """From samples in the unit cube, the rows of inputs to solve, each sample's copies together."""
        return space.transform(unit)

    @property
    def screening_samples(self) -> int:
        """Of a pilot, if one could show how to do with fewer copies."""
        return 0

    def screened(self, outputs: np.ndarray, layout: Layout, atol: np.ndarray) -> Self:
        """The statistic with the fewer copies that this pilot's outputs allow."""
        return self

    def calibrated(self, outputs: np.ndarray, layout: Layout) -> Self:
        """The statistic with its centre and scale, and whatever else it needs, set from the first outputs, (n, m)."""
        centre = np.quantile(outputs, 0.5, axis=0, method="lower")
        deviation = abs(outputs - centre).mean(0)
        scale = np.where(deviation > 0, deviation, np.where(centre != 0, abs(centre), 1))
        return dataclasses.replace(self, centre=centre, scale=scale)

    def standardised(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs - self.centre) / self.scale

    def integrands(self, outputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def conclude(self, means: np.ndarray, half_widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value, and the most that it can move while each mean stays within its half-width."""
        raise NotImplementedError

    @np.errstate(invalid="ignore", over="ignore")
    def integrand_range(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that the integrands can be, for outputs within these bounds.

        An integrand reads the first two copies and one other at most, and is extreme at a bound or at the centre.
        """
        corners = np.array(list(itertools.product([low, self.centre.clip(low, high), high], repeat=3)))
        integrands = self.integrands(corners[:, np.minimum(np.arange(self.copies), 2)])
        return np.fmin.reduce(integrands), np.fmax.reduce(integrands)

    def of_constant(self) -> np.ndarray | float | None:
        """The value for an output that is always ``centre``, where ``conclude`` wouldn't give it exactly."""
        return None

    def guess(self, outputs: np.ndarray, layout: Layout) -> np.ndarray:
        """A rough size of the value from a few outputs, to choose the time step by. It is never zero by accident."""
        return np.maximum(abs(outputs.mean(0)), LEAST_GUESS * spread(outputs))[None]

    def sensitivity(self, outputs: np.ndarray) -> np.ndarray | float:
        """How far the outputs may move per unit of the statistic's tolerance."""
        return 1.0

    def refocused(self, means: np.ndarray, half_widths: np.ndarray, tolerance: np.ndarray) -> Self | None:
        """A sharper version of this statistic, if its own resolution has become the limit."""
        return None

    @property
    def indicators(self) -> np.ndarray | float:
        """1 for each integrand that is 0 or 1, of a statistic that isn't a ``Count``."""
        return 0.0

    def tails(self, means: np.ndarray) -> np.ndarray:
        """The probability of the outcome, perhaps a rare one, on which each value hangs, (v, m)."""
        raise NotImplementedError

    def event(self, wanted: np.ndarray, means: np.ndarray) -> Event:
        """One that holds the rare outcomes of some of the ``wanted`` values."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Count(Statistic):
    """A statistic whose integrands are all 0 or 1. There may be very many, so they are summed without being listed."""

    moment, has_tails = 0, True

    def totals(self, outputs: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """The weighted sum of the integrands over samples."""
        raise NotImplementedError

    def integrand_range(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        none = np.zeros(self.totals(self.centre[None, None], None).shape)
        return none, none + 1

    def crossings(self, outputs: np.ndarray, moved: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """The most that those sums change while the outputs move, all in step, to ``moved``."""
        return abs(self.totals(moved, weights) - self.totals(outputs, weights))

    def solver_totals(self, outputs: np.ndarray, errors: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """How much they could change by the solver's errors, given as absolute values."""
        return self.crossings(outputs - errors, outputs + errors, weights)
