"""Follows every way through a function's ``if`` statements, and joins the results."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from nnmc_lib.inputs.parameters import MissingInput
from nnmc_lib.tracing.choices import choose, same
from nnmc_lib.tracing.recording import Recording, Untraceable, apply, recording, refuse
from nnmc_lib.tracing.traced import AmbiguousCode, as_array
from nnmc_lib.tracing.twins import Twins

MOST_PATHS = 256  # eight independent `if` statements; more take longer to compile than SciPy takes to solve


class KeepsState(ValueError):
    """A function gives another result when it is called again."""


def follow(
    function: Callable[..., Any],
    arguments: Callable[[Twins], list[Any]],
    twins: Callable[[], Twins],
    finish: Callable[[Any], Any] = as_array,
) -> Any:
    """The function's result as a JAX array, or a dict of those. Call this while JAX is tracing.

    ``arguments`` makes the function's own, afresh for each path, since it may change them.
    """

    def call(copies: Twins) -> Any:
        result = copies.of(function)(*arguments(copies))
        return {key: finish(entry) for key, entry in result.items()} if isinstance(result, Mapping) else finish(result)

    with recording() as record:
        fresh = _Paths(record, lambda: call(twins())).join([])
        if isinstance(fresh, Exception):
            raise fresh
        if not record.repeatable:
            return fresh
        # Copies that go down one path after another, in either order, must give the very same operations.
        used = twins()
        again = [_Paths(record, lambda: call(used), first).join([]) for first in (True, False)]
        if not all(same(fresh, result) for result in again):
            raise KeepsState
    return fresh


class _Paths:
    """One pass over all the paths."""

    def __init__(self, record: Recording, call: Callable[[], Any], first: bool = True) -> None:
        """Each condition's ``first`` outcome is followed before its other one."""
        self._record, self._call, self._first, self._count = record, call, first, 0

    def join(self, outcomes: list[bool]) -> Any:
        """The result of all the paths that begin with these outcomes."""
        result = self._run(outcomes)
        conditions = self._record.conditions
        for depth in reversed(range(len(outcomes), len(conditions))):
            otherwise = self.join(outcomes + [self._first] * (depth - len(outcomes)) + [not self._first])
            result = _either(conditions[depth], *((result, otherwise) if self._first else (otherwise, result)))
        return result

    def _run(self, outcomes: list[bool]) -> Any:
        """One path's result, or the error that the model raises on it."""
        self._count += 1
        self._record.start_path(outcomes, rest=self._first, last=self._count > MOST_PATHS)
        try:
            return self._call()
        except AmbiguousCode:
            raise
        except Exception as error:
            # An error of these kinds more likely shows a gap in the tracing than a fault of the model.
            if isinstance(error, TypeError | AttributeError | NameError) and not isinstance(error, MissingInput):
                raise Untraceable(str(error)).with_traceback(error.__traceback__) from None
            return error


def _either(condition: Any, first: Any, second: Any) -> Any:
    """A path that raises an error gives NaN, so that a solve which takes it fails."""
    if isinstance(first, Exception) and isinstance(second, Exception):
        return first
    for error in (first, second):
        if isinstance(error, MissingInput):
            raise Untraceable(str(error)).with_traceback(error.__traceback__)
    if isinstance(first, dict) or isinstance(second, dict):
        keys = [side.keys() for side in (first, second) if isinstance(side, dict)]
        if keys[0] != keys[-1]:
            refuse("results with different keys")
        entry = lambda side, key: side[key] if isinstance(side, dict) else side
        return {key: _either(condition, entry(first, key), entry(second, key)) for key in keys[0]}
    if isinstance(first, Exception) or isinstance(second, Exception):
        return apply(jnp.where, condition, *(np.nan if isinstance(x, Exception) else x for x in (first, second)))
    if first.shape != second.shape and not first.size == second.size == 1:
        refuse("results of different shapes")
    return choose(condition, first, second)
