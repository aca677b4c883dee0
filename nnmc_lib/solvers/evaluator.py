"""What the estimator asks of anything that gives outputs: a solver, or a surrogate in its place."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

TIME_STEP, MESH = "time step", "mesh"  # what a result calls a solver's error


class Evaluation(NamedTuple):
    """A row of flat outputs for each row of inputs."""

    outputs: np.ndarray
    errors: np.ndarray | None = None  # how far each may be from the exact output, with its sign; None if exact
    coarse: np.ndarray | None = None  # of a coarser level or a companion, if what counts is the change from those

    @staticmethod
    def joined(blocks: Iterable[Evaluation], rows: np.ndarray | slice = slice(None)) -> Evaluation:
        """These ``rows`` of the blocks, one after another."""
        join: Any = lambda parts: None if parts[0] is None else np.concatenate(parts)[rows]
        return Evaluation(*map(join, zip(*blocks, strict=True)))

    @property
    def change(self) -> np.ndarray:
        return self.outputs if self.coarse is None else self.outputs - self.coarse

    def by_sample(self, copies: int) -> Evaluation:
        """With each part as (samples, copies, m)."""
        return Evaluation(*(x if x is None else x.reshape(-1, copies, x.shape[-1]) for x in self))  # type: ignore[arg-type]


class Evaluator(Protocol):
    """Rows of inputs to rows of outputs, at a known cost."""

    @property
    def seconds(self) -> float:
        """The predicted time of one row."""
        ...

    @property
    def solves(self) -> int:
        """How many solves one row takes."""
        ...

    def __call__(self, values: np.ndarray, weights: np.ndarray | None = None) -> Evaluation:
        """``weights`` are the rows' importance weights. A row of tiny weight may fail, and is then NaN."""
        ...


class Solver(Evaluator, Protocol):
    """An evaluator that gives the problem's true output, to within the errors that it states."""

    @property
    def description(self) -> str: ...

    @property
    def confirmed(self) -> bool:
        """Whether it reached the accuracy that it was asked for."""
        ...

    @property
    def rough_seconds(self) -> float: ...

    def roughly(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Outputs to train on, which may be cheaper and unchecked: the residual will correct their errors."""
        ...
