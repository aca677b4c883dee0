"""NumPy's functions of single numbers, in terms of the few that a graph has, and their derivatives."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from nnmc_lib.native.graph import Node, Value, current, is_boolean
from nnmc_lib.tracing.interpreter import Unsupported

# By NumPy's name or SciPy's: what C's mathematical library calls each.
IN_C = {
    name: name
    for name in [
        "exp",
        "expm1",
        "exp2",
        "log",
        "log2",
        "log1p",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "cbrt",
        "erf",
        "erfc",
        "fmod",
    ]
}
IN_C |= {f"arc{name}": f"a{name}" for name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]}
IN_C |= {"power": "pow", "gammaln": "lgamma"}
INSTRUCTIONS = {
    "negative",
    "absolute",
    "sqrt",
    "floor",
    "ceil",
    "trunc",
    "rint",
    "less",
    "less_equal",
    "equal",
    "not_equal",
}
MOST_MULTIPLIED_POWER = 32


def number(x: Value) -> Value:
    if x.__class__ is Node:
        return where(x, 1.0, 0.0) if x.boolean else x  # type: ignore[union-attr]
    return float(x)  # type: ignore[arg-type]


def truth(x: Value) -> Value:
    return x if is_boolean(x) else apply("not_equal", x, 0.0)


def apply(name: str, *arguments: Value) -> Value:
    """One of the graph's own operations on numbers. That of constants is a constant."""
    numbers = list(map(number, arguments))
    for x in numbers:
        if x.__class__ is Node:
            return current().node(name, *numbers)
    with np.errstate(all="ignore"):
        return (getattr(np, name, None) or getattr(special, name))(*numbers).item()


def where(condition: Value, first: Value, second: Value) -> Value:
    if is_boolean(first) != is_boolean(second) or first.__class__ is int or second.__class__ is int:
        first, second = number(first), number(second)
    if condition.__class__ is not Node or first is second:
        return first if condition else second
    return current().node("where", truth(condition), first, second)


# Most entries of a Jacobian, and many weights of a method, are zero.
def add(x: Value, y: Value) -> Value:
    if isinstance(y, Node) and y.operation == "subtract" and y.arguments[1] is x:
        return y.arguments[0]  # so a step's end is the very node of the next step's start
    return number(y) if x == 0 else number(x) if y == 0 else apply("add", x, y)


def subtract(x: Value, y: Value) -> Value:
    return number(x) if y == 0 else apply("subtract", x, y)


def multiply(x: Value, y: Value) -> Value:
    if x == 0 or y == 0:
        return 0.0
    return number(y) if x == 1 else number(x) if y == 1 else apply("multiply", x, y)


def divide(x: Value, y: Value) -> Value:
    if not isinstance(y, Node) and abs(math.frexp(y)[0]) == 0.5 and math.isfinite(1 / y):
        return multiply(x, 1 / y)  # which is quicker, and for a power of two is exact
    return apply("divide", x, y)


def power(x: Value, y: Value) -> Value:
    if isinstance(y, Node) or y % 1 or abs(y) > MOST_MULTIPLIED_POWER:
        return apply("sqrt", x) if y == 0.5 else apply("power", x, y)
    if y <= 0:
        return divide(1.0, power(x, -y)) if y else 1.0
    half = power(x, y // 2)
    return multiply(multiply(half, half), x if y % 2 else 1.0)


def _logical(name: str, deciding: bool, x: Value, y: Value) -> Value:
    """A constant either decides the result, or leaves it to the other."""
    if not (is_boolean(x) and is_boolean(y)):
        raise Unsupported("the bits of a whole number")
    for known, other in [(x, y), (y, x)]:
        if not isinstance(known, Node):
            return deciding if known == deciding else other
    return current().node(name, x, y)


both, either = partial(_logical, "logical_and", False), partial(_logical, "logical_or", True)


def opposite(x: Value) -> Value:
    if not is_boolean(x):
        raise Unsupported("the bits of a whole number")
    return current().node("logical_not", x) if isinstance(x, Node) else not x


def is_nan(x: Value) -> Value:
    return apply("not_equal", x, x)


def _extreme(sign: int, x: Value, y: Value, *, skips_nan: bool = False) -> Value:
    """The larger or the smaller. A comparison with a NaN is false, which gives the second."""
    if is_boolean(x) and is_boolean(y):
        return either(x, y) if sign > 0 else both(x, y)
    x, y = (y, x) if isinstance(x, Node) and not skips_nan else (x, y)
    found = where(apply("less", *(y, x)[::sign]), x, y)
    return where(is_nan(y if skips_nan else x), x, found)


FUNCTIONS: dict[str, Callable[..., Value]] = {name: partial(apply, name) for name in (*IN_C, *INSTRUCTIONS)} | {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "power": power,
    "square": lambda x: multiply(x, x),
    "remainder": lambda x, y: subtract(x, multiply(y, apply("floor", divide(x, y)))),
    "expit": lambda x: divide(1.0, add(1.0, apply("exp", apply("negative", x)))),
    "sign": lambda x: where(apply("less", 0.0, x), 1.0, where(apply("less", x, 0.0), -1.0, x)),
    "maximum": partial(_extreme, 1),
    "minimum": partial(_extreme, -1),
    "fmax": partial(_extreme, 1, skips_nan=True),
    "greater": lambda x, y: apply("less", y, x),
    "greater_equal": lambda x, y: apply("less_equal", y, x),
    "isfinite": lambda x: apply("less", apply("absolute", x), math.inf),
    "isinf": lambda x: apply("equal", apply("absolute", x), math.inf),
    "bitwise_and": both,
    "bitwise_or": either,
    "invert": opposite,
}


def _inverse_root(shift: float, sign: float, x: Value) -> Value:
    return divide(1.0, apply("sqrt", add(shift, multiply(sign, multiply(x, x)))))


def _bell(x: Value) -> Value:
    return multiply(2 / math.sqrt(math.pi), apply("exp", apply("negative", multiply(x, x))))


# From the result and the arguments, the derivative with respect to each argument.
SLOPES: dict[str, tuple[Callable[..., Value], ...]] = {
    "add": (lambda *_: 1.0, lambda *_: 1.0),
    "subtract": (lambda *_: 1.0, lambda *_: -1.0),
    "negative": (lambda *_: -1.0,),
    "multiply": (lambda _, x, y: y, lambda _, x, y: x),
    "divide": (lambda _, x, y: divide(1.0, y), lambda f, x, y: multiply(f, divide(-1.0, y))),
    "power": (lambda _, x, y: multiply(y, power(x, subtract(y, 1.0))), lambda f, x, y: multiply(f, apply("log", x))),
    "fmod": (lambda *_: 1.0, lambda _, x, y: apply("negative", apply("trunc", divide(x, y)))),
    "absolute": (lambda _, x: FUNCTIONS["sign"](x),),
    "sqrt": (lambda f, x: divide(0.5, f),),
    "cbrt": (lambda f, x: divide(1 / 3, multiply(f, f)),),
    "exp": (lambda f, x: f,),
    "exp2": (lambda f, x: multiply(math.log(2), f),),
    "log2": (lambda _, x: divide(1 / math.log(2), x),),
    "expm1": (lambda f, x: add(f, 1.0),),
    "log": (lambda _, x: divide(1.0, x),),
    "log1p": (lambda _, x: divide(1.0, add(x, 1.0)),),
    "sin": (lambda _, x: apply("cos", x),),
    "cos": (lambda _, x: apply("negative", apply("sin", x)),),
    "tan": (lambda f, x: add(1.0, multiply(f, f)),),
    "sinh": (lambda _, x: apply("cosh", x),),
    "cosh": (lambda _, x: apply("sinh", x),),
    "tanh": (lambda f, x: subtract(1.0, multiply(f, f)),),
    "arcsin": (lambda _, x: _inverse_root(1.0, -1.0, x),),
    "arccos": (lambda _, x: apply("negative", _inverse_root(1.0, -1.0, x)),),
    "arcsinh": (lambda _, x: _inverse_root(1.0, 1.0, x),),
    "arctan": (lambda _, x: divide(1.0, add(1.0, multiply(x, x))),),
    "erf": (lambda _, x: _bell(x),),
    "erfc": (lambda _, x: apply("negative", _bell(x)),),
}
STEPWISE = {"floor", "ceil", "trunc", "rint", "look_up"}


def derivatives(results: list[Value], variable: Node) -> list[Value]:
    """By the chain rule, through the operations that the variable's loop has recorded so far."""
    slopes: dict[Any, Value] = {variable: 1.0}
    needed = ancestors(results)
    for node in [item for item in variable.scope.items if item in needed]:
        assert isinstance(node, Node)
        inner = [slopes.get(x, 0.0) if isinstance(x, Node) else 0.0 for x in node.arguments]
        if node.boolean or node.operation in STEPWISE or all(slope == 0 for slope in inner):
            continue
        if node.operation == "where":
            slope = 0.0 if inner[1] == inner[2] == 0 else where(node.arguments[0], *inner[1:])
        elif node.operation in SLOPES:
            slope = 0.0
            for outer, factor in zip(SLOPES[node.operation], inner, strict=True):
                slope = slope if factor == 0 else add(slope, multiply(outer(node, *node.arguments), factor))
        else:
            raise Unsupported(f"the derivative of {node.operation}")
        slopes[node] = slope
    return [slopes.get(result, 0.0) if isinstance(result, Node) else 0.0 for result in results]


def ancestors(values: list[Any]) -> set[Node]:
    """These nodes, and all that they are computed from within one pass of any loop."""
    found, waiting = set[Node](), list(values)
    while waiting:
        if (node := waiting.pop()).__class__ is Node and node not in found:
            found.add(node)
            waiting += node.arguments
    return found
