"""Every use of random numbers in a call has a stream of its own, keyed here.

So no point that trains a surrogate can also measure it. The numbers are part of the stored formats: with another
one, the same seed would ask for points that an old checkpoint doesn't have.
"""

from dataclasses import dataclass
from enum import IntEnum, unique

import numpy as np


@unique
class Purpose(IntEnum):
    """What a stream is for."""

    # A statistic to a tolerance
    SOLVES = 0
    SURROGATE_MEAN = 1
    PILOT = 2
    TRAINING_CHOICES = 3
    TRAINING_POINTS = 4
    SCOUTS = 6
    EXPLORATION = 7
    LEVEL = 8  # under which each level's term has all of the above
    COMPANION = 9  # the same for a companion's own mean
    PAIRED_PILOT = 10
    AUDIT = 11
    SEARCH = 12
    IMPORTANCE = 13  # under which the terms after each search have all of the above
    SCREENING = 14
    # fit_surrogate
    FIT_POINTS = 100
    FIT_PILOT = 101
    FIT_CHOICES = 102
    # The thesis's algorithms
    FIXED_AVERAGE = 200
    FIXED_BIAS = 201
    FIXED_STEP_CHECK = 202
    FIXED_PILOT = 203
    # Plots
    HISTOGRAM = 300
    # calibrate
    PRIOR_DRAWS = 400
    POSTERIOR = 401


@dataclass(frozen=True)
class Stream:
    """A source of random numbers, fixed by a call's seed and a key. Streams with different keys are independent."""

    seed: int
    key: tuple[int, ...] = ()

    def child(self, *key: int) -> Stream:
        """The stream for one purpose, or for one repetition of it."""
        return Stream(self.seed, (*self.key, *map(int, key)))

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=self.key))
