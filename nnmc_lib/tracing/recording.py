"""The state of the trace that is being made."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

MOST_DECISIONS = 200  # on one path. With more it is a loop that ends only when some traced condition does


class Untraceable(BaseException):
    """The code does something that a trace can't follow. It isn't an ``Exception``, so no handler swallows it."""


class Call(NamedTuple):
    """One operation."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class Recording:
    """Remembers each operation, so that paths which share one share its result, and steers the present path."""

    def __init__(self) -> None:
        self._results: dict[Any, tuple[Any, Call]] = {}
        self._calls: dict[int, Call] = {}  # by the id of the result
        self._thresholds: dict[int, tuple[int, bool, tuple[float, float]]] = {}
        self._shifts: dict[int, tuple[int, float]] = {}
        self._limits: dict[int, tuple[float, float]] = {}
        self.may_branch = True
        self.repeatable = True  # false once an operation has been handed a function, which is new each time
        self.start_path([])

    def start_path(self, outcomes: list[bool], *, rest: bool = True, last: bool = False) -> None:
        """The first conditions get these outcomes, and later ones get ``rest``. A ``last`` path is one too many."""
        self._rest, self._too_many = rest, last
        self._outcomes, self._decided = outcomes, dict[int, bool]()
        self._ranges: dict[int, list[tuple[float, float]]] = {}
        self.conditions: list[Any] = []

    def apply(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """A JAX function of raw values. The same call gives the very same object."""
        key = (function, self.key(arguments), self.key(options))
        if key not in self._results:
            try:
                # The arguments are kept, so that none of their ids is used again.
                self._results[key] = function(*arguments, **options), Call(function, arguments, options)
            except Exception as error:
                refuse(str(error).partition("\n")[0])
        result, call = self._results[key]
        if isinstance(result, jax.Array) and not any(result is argument for argument in arguments):
            self._calls.setdefault(id(result), call)
        return result

    def call_behind(self, value: Any) -> Call | None:
        return self._calls.get(id(value))

    def note_limits(self, variable: Any, low: float, high: float) -> None:
        """A traced number stays within these, as the time does. No path is followed for values beyond."""
        self._limits[id(variable)] = low, high

    def note_shift(self, result: Any, variable: Any, shift: float) -> None:
        """``result`` is a traced number plus a constant."""
        origin, earlier = self._shifts.get(id(variable), (id(variable), 0.0))
        self._shifts[id(result)] = origin, earlier + float(shift)

    def note_threshold(self, condition: Any, variable: Any, comparison: Callable[..., Any], level: float) -> None:
        """``condition`` compares a traced number with a constant, so other such conditions may settle it."""
        # A cut lies just above or just below the level, according to which side has the level itself.
        origin, shift = self._shifts.get(id(variable), (id(variable), 0.0))
        cut = (level - shift, 1.0 if comparison in (operator.le, operator.gt) else -1.0)
        self._thresholds[id(condition)] = origin, comparison in (operator.lt, operator.le), cut

    def decide(self, condition: Any) -> bool:
        """The outcome of a traced condition on this path."""
        if not self.may_branch:
            refuse("an `if` on a traced value, within a function that JAX calls")
        if id(condition) not in self._decided:
            self._decided[id(condition)] = self._decide_anew(condition)
        return self._decided[id(condition)]

    def _decide_anew(self, condition: Any) -> bool:
        if id(condition) not in self._thresholds:
            return self._branch(condition)
        # A schedule of n doses then has about 2 n paths, and not 3 ** n.
        variable, true_below, cut = self._thresholds[id(condition)]
        least, most = self._limits.get(variable, (-math.inf, math.inf))
        low, high = known = self._ranges.setdefault(variable, [(least, -1.0), (most, 1.0)])
        if not low < cut < high:
            return (high <= cut) == true_below
        outcome = self._branch(condition)
        known[outcome == true_below] = cut
        return outcome

    def _branch(self, condition: Any) -> bool:
        self.conditions.append(condition)
        if self._too_many and len(self.conditions) == len(self._outcomes):
            refuse("too many ways through the `if` statements")
        if (depth := len(self.conditions)) > MOST_DECISIONS:
            refuse("a loop that ends on a traced condition")
        return self._outcomes[depth - 1] if depth <= len(self._outcomes) else self._rest

    def key(self, value: Any) -> Any:
        """Equal for values that an operation can't tell apart."""
        if isinstance(value, jax.Array):
            return id(value)
        if isinstance(value, list | tuple):
            return tuple(map(self.key, value))
        if isinstance(value, dict):
            return self.key(list(value.items()))
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, int | float | complex | str | slice | np.generic | np.dtype):
            return type(value), repr(value)
        self.repeatable &= isinstance(value, type) or not callable(value)
        return "object", id(value)


_current: ContextVar[Recording] = ContextVar("recording")


def current() -> Recording:
    return _current.get()


def apply(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return current().apply(function, *arguments, **options)


@contextmanager
def recording() -> Iterator[Recording]:
    token = _current.set(Recording())
    try:
        yield current()
    finally:
        _current.reset(token)


def refuse(reason: str) -> NoReturn:
    raise Untraceable(reason)
