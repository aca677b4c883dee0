"""Finds, in a trace, the places where a model changes abruptly with the time or the state.

Each is the zero of some expression, which a stepper can watch and step to.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from nnmc_lib.models.calls import users_line
from nnmc_lib.tracing import interpreter
from nnmc_lib.tracing.interpolators import LOOK_UP

GENTLE_POWER = 4  # RK4 integrates such powers of t almost exactly, so they hide nothing between steps
# These make no narrow feature, apart from the switches that are watched.
GENTLE = {"slice", "squeeze", "reshape", "broadcast_in_dim", "convert_element_type", "concatenate", "stack", "unstack"}
GENTLE |= {"add", "sub", "mul", "div", "neg", "square", "sin", "cos", "dot_general", "reduce_sum", "reduce_prod"}
GENTLE |= {"select_n", "gather", "dynamic_slice", "pad", "rev", "transpose", "copy", "real", "imag", "complex", "conj"}
GENTLE |= {"scatter", "scatter-add", "dynamic_update_slice", "split", "cumsum", "cond"}
COMPARISONS, STAIRS = {"lt", "le", "gt", "ge"}, {"floor", "ceil", "round", "rem"}
SIGMOIDS = {"tanh", "logistic", "erf", "erfc", "atan", "cosh"}
PIECEWISE_LINEAR = {"add", "sub", "neg", "select_n", "max", "min", "abs", "clamp", "sign", *STAIRS, *COMPARISONS}
PIECEWISE_LINEAR |= {"and", "or", "not", "slice", "squeeze", "reshape", "broadcast_in_dim", "convert_element_type"}
PIECEWISE_LINEAR |= {"concatenate", "stack", "gather", "dynamic_slice", "reduce_sum", "reduce_or", "reduce_and"}
KEEPS_CENTRES = {"add", "sub", "mul", "div", "neg", "select_n"}
NEEDS_POSITIVE = {"sqrt", "rsqrt", "pow", "log"}
MOST_COMPARED = 16  # entries of one ``np.max``: the pairs to watch grow as their square


class Watched(NamedTuple):
    """The values that a stepper watches, each kind in one row."""

    crossings: Any  # whose zeros are events
    jumps: Any  # where one changes sign, the model may jump
    kinks: Any  # where one does, it only bends, or has the centre of a bump
    stairs: Any  # where one passes a whole number, the model may jump


class _Flow(NamedTuple):
    """What a value depends on. ``centres`` are expressions at whose zeros it would make a bump of what it goes into."""

    time: bool = False
    state: bool = False
    inputs: bool = False
    curved: bool = False  # whether it is other than piecewise linear in the time
    centres: tuple[Any, ...] = ()
    whole: bool = False  # whether it has been rounded to a whole number

    @property
    def is_scheduled(self) -> bool:
        return not (self.state or self.inputs or self.curved)


class _Switch(NamedTuple):
    """One expression to watch."""

    value: Any
    origin: Any  # the equation that switches on it
    is_scheduled: bool  # whether it is piecewise linear in the time, and depends on nothing else


class Switches:
    """Replays a trace of ``(t, u, ...)`` and collects the expressions to watch. Make one while JAX is tracing."""

    def __init__(self, traced: Any, arguments: list[Any]) -> None:
        self.may_pulse = False  # whether the time goes into something that could be narrow, and can't be watched
        self.may_hide = False  # the same for the state
        self.needs_positive = False  # whether it takes a root or a logarithm of something that depends on the state
        self._flows = {id(argument): _Flow(inputs=True) for argument in arguments}
        self._flows |= {id(arguments[0]): _Flow(time=True), id(arguments[1]): _Flow(state=True)}
        self._alive = list(arguments)  # so that no id is used again
        self._found: dict[str, dict[Any, _Switch]] = {"jumps": {}, "kinks": {}, "stairs": {}}
        # The call that is being replayed. JAX reuses its trace, so only the call itself knows the user's line.
        self._outer: Any = None
        self.results = interpreter.run(traced, arguments, self._apply)

    def _of(self, kind: str, scheduled: bool | None) -> list[_Switch]:
        return [switch for switch in self._found[kind].values() if scheduled in (None, switch.is_scheduled)]

    def rows(self, *, scheduled: bool | None) -> list[Any]:
        """The jumps, kinks and stairs that are scheduled, those that aren't, or with None all."""
        row = lambda kind: [switch.value.ravel() for switch in self._of(kind, scheduled)] or [jnp.zeros(0)]
        return [jnp.concatenate(row(kind)) for kind in self._found]

    def origins(self, *, scheduled: bool | None) -> list[Any]:
        """The equation behind each entry of the jumps, and then of the stairs."""
        switches = self._of("jumps", scheduled) + self._of("stairs", scheduled)
        return [switch.origin for switch in switches for _ in range(switch.value.size)]

    def _apply(self, equation: Any, operands: list[Any]) -> Any:
        name, params = equation.primitive.name, equation.params
        looks_up = params.get("name") == LOOK_UP
        if name in interpreter.CALLS and not looks_up:
            outer, self._outer = self._outer, self._outer or equation
            results = interpreter.run(params[interpreter.CALLS[name]], operands, self._apply)
            self._outer = outer
            return results
        results = interpreter.bind(equation, operands)
        flows = [self._flows.get(id(operand), _Flow()) for operand in operands]
        time, state, inputs, curved = (any(flags) for flags in list(zip(*flows, _Flow(), strict=True))[:4])
        timed = [f.time for f in flows]
        linear = name in PIECEWISE_LINEAR or looks_up or (name == "mul" and not all(timed))
        curved |= time and not (linear or (name == "div" and not timed[1]))
        flow = _Flow(time, state, inputs, curved, sum((f.centres for f in flows), ()))
        if name == "cond":
            for branch in params["branches"]:
                interpreter.run(branch, operands[1:], self._apply)
        real = any(variable.aval.dtype.kind == "f" for variable in equation.invars)
        if (time or state) and real and not looks_up and not self._watch(equation, operands):
            flow = self._follow_smooth(equation, operands, flows, flow)
        flow = flow._replace(whole=name in ("floor", "ceil", "round"))
        for result in results if equation.primitive.multiple_results else [results]:
            self._flows[id(result)] = flow
            self._alive.append(result)
        return results

    def _add(self, kind: str, equation: Any, operands: list[Any], make: Callable[..., Any] = lambda x: x) -> None:
        if (key := (make.__code__, *map(id, operands))) not in self._found[kind]:
            self._alive += operands
            scheduled = all(self._flows.get(id(operand), _Flow()).is_scheduled for operand in operands)
            self._found[kind][key] = _Switch(jnp.asarray(make(*operands), float), self._outer or equation, scheduled)

    def _watch(self, equation: Any, operands: list[Any]) -> bool:
        """Note the expression that an equation switches on, if it is of that kind."""
        name, difference = equation.primitive.name, lambda x, y: x - y
        if name in COMPARISONS:
            self._add("jumps", equation, operands, difference)
        elif name == "sign":
            self._add("jumps", equation, operands)
        elif name in ("max", "min"):
            self._add("kinks", equation, operands, difference)
        elif name in ("reduce_max", "reduce_min") and (size := _reduced_size(equation)) <= MOST_COMPARED:
            self._add("kinks", equation, operands, lambda x: _pairwise_differences(x, equation.params["axes"], size))
        elif name == "clamp":
            for end in (operands[0], operands[2]):
                self._add("kinks", equation, [operands[1], end], difference)
        elif name == "abs":
            self._add("kinks", equation, operands)
        elif name == "rem":
            self._add("stairs", equation, operands, lambda x, y: x / y)
        elif name == "round":
            self._add("stairs", equation, operands, lambda x: x + 0.5)
        elif name in STAIRS or (name == "convert_element_type" and equation.outvars[0].aval.dtype.kind in "iu"):
            if not self._flows[id(operands[0])].whole:
                self._add("stairs", equation, operands)
        else:
            return name in ("eq", "ne", "is_finite")
        return True

    def _follow_smooth(self, equation: Any, operands: list[Any], flows: list[_Flow], flow: _Flow) -> _Flow:
        """A bell curve, or a steep rise in time, is centred where some expression is zero. That is watched too."""
        name, power = equation.primitive.name, equation.params.get("y", 1)
        if not (name in GENTLE or (name == "integer_pow" and abs(power) <= GENTLE_POWER)):
            self.may_pulse |= flow.time
            self.may_hide |= flow.state
        self.needs_positive |= name in NEEDS_POSITIVE and flows[0].state
        squares = name == "square" or power % 2 == 0 or (name == "mul" and operands[0] is operands[1])
        exponential = name == "exp" or (name == "pow" and (flows[1].time or flows[1].state))
        squares |= name == "pow" and not exponential  # as in x ** 2.0
        if exponential:
            centres, flow = flow.centres, flow._replace(centres=(operands[-1],) if flow.time and not flow.state else ())
        elif name == "div":
            centres = flows[1].centres if not flows[1].state else ()
        else:
            centres = (operands[0],) if name in SIGMOIDS and flow.time and not flow.state else ()
        for centre in centres:
            self._add("kinks", equation, [centre])
        if squares:
            return flow._replace(centres=(operands[0],))
        return flow if exponential or name in KEEPS_CENTRES else flow._replace(centres=())


def _reduced_size(equation: Any) -> int:
    return math.prod(equation.invars[0].aval.shape[axis] for axis in equation.params["axes"])


def _pairwise_differences(array: Any, axes: tuple[int, ...], size: int) -> Any:
    """The largest of some entries changes hands only where two of them are equal."""
    entries = jnp.moveaxis(array, axes, range(len(axes))).reshape(size, -1)
    return jnp.concatenate([entries[shift:] - entries[:-shift] for shift in range(1, size)] or [entries[:0]])


def line_of(equation: Any) -> str:
    """The user's line that made an equation."""
    frames = getattr(equation.source_info.traceback, "frames", [])
    return (
        users_line([(f.file_name, f.line_num, f.function_name.rpartition(".")[2]) for f in frames[::-1]]) or "a switch"
    )
