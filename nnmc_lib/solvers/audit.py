"""Keeps looking, after the pilot, for a smooth feature in the state that is too narrow for either rung to notice.

Few samples may reach such a feature, but those that go furthest pass through it. So each sample that takes a state
beyond the audited range is solved again with short steps, and so is a small share of the rest.
"""

import numpy as np

from nnmc_lib.models.integrator import Solves
from nnmc_lib.solvers.ladders import Ladders
from nnmc_lib.solvers.pilot import Choice

# Set by trial on the tests' thin layers.
AUDITED_SHARE, MOST_RECORDS = 1 / 64, 32  # of all samples; and in one batch, of those that set a record
HIDDEN_ALLOWANCES = 4  # a careful solve that differs by more has met something that the rungs missed


class Audit:
    """Remembers how far the audited samples went."""

    def __init__(self, ladders: Ladders) -> None:
        self._ladders, self._records = ladders, np.array(-np.inf)

    def finds_feature(self, choice: Choice, values: np.ndarray, coarse: Solves, fine: Solves) -> bool:
        """Whether a careful solve contradicts some sample on which the two rungs agree."""
        ladders = self._ladders
        if ladders.may_pulse or not ladders.system.may_hide:
            return False
        change = abs(fine.outputs - coarse.outputs)
        if not (agreeing := np.flatnonzero(choice.passes(fine, choice.factor * change))).size:
            return False
        if not (rows := agreeing[self._choose(fine.rows(agreeing))]).size:
            return False
        careful = ladders.solve(ladders.careful(choice.rungs[1]), values[rows], np.ones(len(rows), bool))
        unexplained = (abs(fine.outputs[rows] - careful.outputs) - change[rows]).clip(0)
        return bool((careful.finite & ~choice.passes(fine.rows(rows), unexplained / HIDDEN_ALLOWANCES)).any())

    def _choose(self, solves: Solves) -> np.ndarray:
        reach = np.hstack([solves.final, -solves.final, solves.peak])
        furthest = np.unique(reach.argmax(0)[reach.max(0) > self._records])[:MOST_RECORDS]
        regular = np.linspace(0, len(reach) - 1, int(AUDITED_SHARE * len(reach))).astype(int)
        rows = np.union1d(furthest, regular)
        self._records = np.maximum(self._records, reach[rows].max(0, initial=-np.inf))
        return rows
