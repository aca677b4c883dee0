"""Sobol indices of many inputs, of which most hardly matter. Those are changed together, as one set.

An input's indices are at most the total index of any set that holds it. So one more solve in each sample bounds the
indices of the whole set. The pilot that picks the set affects the cost alone, and no bar rests on it.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from nnmc_lib.estimator.conclusion import Conclusion, Kind, Part

# With fewer inputs the pilot would seldom repay its solves. It has half the samples of the smallest estimate.
MANY_INPUTS, PILOT_SAMPLES = 50, 16
MINOR_SHARE = 0.1  # of the tolerance, for the set's total index: so few samples can be off by a factor of several
SCREENING = Part("screening", Kind.BIAS)


class MinorInputs(NamedTuple):
    """The inputs that are changed together."""

    members: np.ndarray  # whether each input is one of them
    shares: np.ndarray  # each member's part of the set's indices, by the pilot: (members, m)

    @staticmethod
    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def found(outputs: np.ndarray, atol: np.ndarray) -> MinorInputs | None:
        """From a pilot's outputs, (samples, copies, m). None if the set would have under two members."""
        outputs = outputs[np.isfinite(outputs).all((1, 2))]
        if len(outputs) < PILOT_SAMPLES / 2:
            return None
        effects = ((outputs[:, 2:] - outputs[:, :1]) ** 2).mean(0) / 2
        allowed = MINOR_SHARE * atol * outputs[:, :2].var((0, 1))
        sizes = np.where(effects == 0, 0, effects / allowed)
        order = np.argsort(sizes.max(1), kind="stable")
        members = np.zeros(len(effects), bool)
        members[order] = (sizes[order].cumsum(0) <= 1).all(1)
        if members.sum() < 2 or not allowed.any():
            return None
        return MinorInputs(members, np.nan_to_num(effects[members] / effects[members].sum(0)))

    def masks(self, of_inputs: np.ndarray) -> np.ndarray:
        """From each input's columns, those of each other input, and last the set's."""
        return np.vstack([of_inputs[~self.members], of_inputs[self.members].any(0)])

    def for_every_input(self, conclusion: Conclusion) -> Conclusion:
        """Its rows are the first-order indices and then the total ones, with the set's last in each half."""
        minor, count = np.tile(self.members, 2), len(conclusion.value) // 2
        own = np.cumsum(~self.members) - 1
        rows = np.where(minor, 2 * count - 1, np.r_[own, count + own])  # a member takes the error of the set's total
        first, total = conclusion.value[[count - 1, -1]]
        value = conclusion.value[rows]
        value[minor] = np.vstack([np.minimum(first, total) * self.shares, total * self.shares])
        errors = {
            part: np.broadcast_to(error, conclusion.value.shape)[rows] for part, error in conclusion.errors.items()
        }
        errors[SCREENING] = np.where(minor[:, None], np.maximum(value, total - value), 0)
        return dataclasses.replace(conclusion, value=value, errors=errors)
