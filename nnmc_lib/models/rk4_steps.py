"""RK4 across one stretch of a timeline, for a block of samples."""

from typing import NamedTuple

from nnmc_lib.models import adaptive_steps, attempts, formulas
from nnmc_lib.models.arrays import Array, loops
from nnmc_lib.models.lanes import Lanes, Progress
from nnmc_lib.thesis.rk4 import rk4_step

MANY_STATES = 8  # beyond this, keeping a step's stages apart was quicker when timed


class Controls(NamedTuple):
    """The steps are data, so one compilation serves every step size."""

    steps: Array  # in each stretch
    unevenness: Array
    interrupt: Array


def advance(controls: Controls, lanes: Lanes, stretch: Array, progress: Progress) -> Progress:
    start, end, n = lanes.stops[stretch], lanes.stops[stretch + 1], controls.steps[stretch]
    if lanes.system.has_events:  # then steps are cut short at each
        longest = (end - start) / n + lanes.system.timeline.rounding
        fixed = attempts.Controls(lanes.xp.zeros(()), lanes.xp.zeros(len(progress.z)), longest, controls.interrupt)
        return adaptive_steps.advance(formulas.RK4, fixed, lanes, stretch, progress)
    # XLA would fuse the stages, and so repeat an earlier one wherever a state reads its neighbours.
    flow = loops(progress.z)
    apart = flow.optimization_barrier if lanes.system.states > MANY_STATES and lanes.system.joins else lambda x: x
    f = lambda t, u: apart(lanes.slope(lanes.inside(stretch, t), apart(u)))

    def time(i: Array) -> Array:
        s = i / n * lanes.reach[stretch]
        return start + (end - start) * (s + controls.unevenness * s * (1 - s))

    z = flow.fori_loop(0, n, lambda i, u: rk4_step(f, time(i), u, time(i + 1) - time(i)), progress.z)
    return progress._replace(z=z, work=progress.work + n)
