"""A call's solves so far: to train the next surrogate on, and to tally again without solving again."""

from typing import NamedTuple

import numpy as np

from nnmc_lib.solvers.evaluator import Evaluation, Evaluator
from nnmc_lib.surrogates.runs import Runs

MOST_NUMBERS = 2**24  # 130 MB. Later solves are used and forgotten


class Block(NamedTuple):
    """Rows that were solved together."""

    values: np.ndarray
    weights: np.ndarray
    evaluation: Evaluation


class Seen:
    """What all of a call's solves have shown of each component: its range, and whether it has only been 0 or 1."""

    def __init__(self) -> None:
        self.low, self.high, self.binary = np.array(np.inf), np.array(-np.inf), np.ones((), bool)

    def note(self, outputs: np.ndarray, within: np.ndarray | None = None) -> None:
        """Widen the ranges. Outputs from another solver count only if they differ by more than ``within``."""
        if within is not None:
            outputs = np.where(abs(outputs - outputs.clip(self.low, self.high)) > within, outputs, np.nan)
        self.low, self.high = np.fmin(self.low, np.fmin.reduce(outputs)), np.fmax(self.high, np.fmax.reduce(outputs))
        if self.binary.any():
            self.binary = self.binary & ((outputs == 0) | (outputs == 1) | np.isnan(outputs)).all(0)

    @property
    def varied(self) -> np.ndarray:
        return self.high > self.low


class Memory:
    """An evaluator that passes rows on to a solver, unless it has seen the same block of them before."""

    def __init__(self, solver: Evaluator, seen: Seen, room: float = MOST_NUMBERS) -> None:
        self._room, self.seen = room, seen
        self._solver, self.seconds, self.solves = solver, solver.seconds, solver.solves
        self._blocks: dict[bytes, Block] = {}
        self._numbers = 0
        self.runs = 0  # that can train a surrogate. Scouts have no weight, and don't

    def __call__(self, values: np.ndarray, weights: np.ndarray | None = None) -> Evaluation:
        key = values[[0, len(values) // 2, -1]].tobytes() + len(values).to_bytes(8)
        if key in self._blocks and np.array_equal(self._blocks[key].values, values):
            return self._blocks[key].evaluation
        solved = self._solver(values, weights)
        self.seen.note(solved.outputs)
        if self._numbers < self._room and key not in self._blocks:
            # A view would keep the solver's other columns alive.
            solved = solved._replace(outputs=np.ascontiguousarray(solved.outputs))
            weights = (np.ones(len(values)) if weights is None else weights) * ~np.isnan(solved.change[:, 0])
            self._blocks[key] = Block(values, weights, solved)
            self._numbers += values.size + 2 * solved.outputs.size
            self.runs += int(np.count_nonzero(weights))
        return solved

    def first_solves(self, most: int) -> Block:
        """Those that have a weight, with both sides of each change."""
        blocks = list[Block]()
        for block in self._blocks.values():
            if sum(len(kept.values) for kept in blocks) < most:
                blocks.append(block)
        values, weights, solved = zip(*blocks, strict=True)
        counted = np.concatenate(weights) > 0
        return Block(
            np.concatenate(values)[counted], np.concatenate(weights)[counted], Evaluation.joined(solved, counted)
        )

    def training_set(self, most: int) -> Runs:
        """The first runs."""
        runs = list[Runs]()
        for block in self._blocks.values():
            if sum(map(len, runs)) < most:
                runs.append(Runs(block.values, block.evaluation.change, block.weights)[block.weights > 0])
        return Runs.join(runs)[:most]
