"""Joins two paths' results as early as possible, so that what follows an ``if`` is computed once and not per path.

It rests on one identity: ``where(c, f(a, x), f(b, x))`` is ``f(where(c, a, b), x)``.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from nnmc_lib.tracing.recording import Call, apply, current
from nnmc_lib.tracing.storage import is_traced

DEEPEST = 40  # operations back from the result, which keeps well within Python's limit on recursion


def choose(condition: Any, first: Any, second: Any, depth: int = 0) -> Any:
    """``first`` where a scalar condition holds, and otherwise ``second``."""
    if same(first, second):
        return first
    if isinstance(first, list):
        return [choose(condition, *pair, depth) for pair in zip(first, second, strict=True)]
    one, other = current().call_behind(first), current().call_behind(second)
    if depth == DEEPEST or one is None or other is None or not _differ_in_one_argument(one, other):
        return apply(jnp.where, condition, first, second)
    arguments = [choose(condition, *pair, depth + 1) for pair in zip(one.arguments, other.arguments, strict=True)]
    return apply(one.function, *arguments, **one.options)


def same(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return isinstance(second, dict) and all(same(entry, second.get(key)) for key, entry in first.items())
    return current().key(first) == current().key(second)


def _differ_in_one_argument(one: Call, other: Call) -> bool:
    if one.function is not other.function or len(one.arguments) != len(other.arguments):
        return False
    different = [pair for pair in zip(one.arguments, other.arguments, strict=True) if not same(*pair)]
    same_options = one.options.keys() == other.options.keys() and same(one.options, other.options)
    return same_options and len(different) == 1 and _can_be_chosen(*different[0])


def _can_be_chosen(first: Any, second: Any) -> bool:
    """Only traced real numbers can be: an integer may be an index or an axis, and a constant may have to stay one."""
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return all(same(*pair) or _can_be_chosen(*pair) for pair in zip(first, second, strict=True))
    real = lambda x: isinstance(x, float) or getattr(x, "dtype", None) == np.float64
    alike = real(first) and real(second) and np.shape(first) == np.shape(second)
    return alike and (is_traced(first) or is_traced(second))
