"""Loops and branches over ``Symbols``, with the meaning that the steppers know from ``jax.lax``."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nnmc_lib.native import operations
from nnmc_lib.native.graph import Node, Scope, Value, current, is_boolean
from nnmc_lib.native.symbols import Symbols, entries_of, entrywise


class Stored(NamedTuple):
    """An array that the function writes, with a further last axis of samples."""

    slot: int
    shape: tuple[int, ...]


def while_loop(goes_on: Callable[[Any], Any], body: Callable[[Any], Any], state: Any, *, counts: bool = False) -> Any:
    """It goes on while any sample does. If it ``counts``, the first number of its state is the same in all of them."""
    graph = current()
    with graph.inner() as loop:
        variables = variables_for(loop, state, first_is_uniform=counts)
        (loop.condition,), loop.body_start = flattened(goes_on(variables)), len(loop.items)
        shaped = jax.tree.map(lambda old, new: np.broadcast_to(Symbols(new), old.shape), variables, body(variables))
        updates = zip(loop.variables, flattened(shaped), strict=True)
        loop.updates = [new if variable.boolean else operations.number(new) for variable, new in updates]
    if counts:
        _hand_on(loop)
    graph.scope.items.append(loop)

    def last(variable: Node) -> Node:
        graph.scope.items.append(node := Node("last", (variable,), graph.scope, variable.boolean, variable.uniform))
        return node

    return jax.tree.map(lambda leaf: entrywise(last, leaf), variables)  # type: ignore[arg-type]


def _hand_on(loop: Scope) -> None:
    """What a pass computes for the next count becomes a variable, which the next pass needn't compute again.

    This is *predictive commoning*. It saves a third of RK4's work on a forcing, which is read at both ends of a step.
    """
    graph, counter, body = current(), loop.variables[0], loop.items[loop.body_start :]
    ahead: dict[Node, Value] = {counter: loop.updates[0]}
    first: dict[Node, Value] = {counter: counter.arguments[0]}
    replaced = lambda node, by: [by.get(x, x) if isinstance(x, Node) else x for x in node.arguments]
    for node in body:
        if isinstance(node, Node) and node.operation not in ("call", "result", "store", "last"):
            known = all(x in ahead or x.scope is not loop for x in node.arguments if isinstance(x, Node))
            if known and (later := graph.recorded(node.operation, *replaced(node, ahead))) is not None:
                ahead[node], first[node] = later, graph.node(node.operation, *replaced(node, first))
    readers = [node for node in body if isinstance(node, Node) and node not in ahead]
    read = {x for node in readers for x in node.arguments if isinstance(x, Node)}
    handed = [node for node in ahead if node in read and node is not counter]
    for node in handed:
        node.operation, node.arguments = "variable", (first[node],)
    loop.variables, loop.updates = loop.variables + handed, loop.updates + [ahead[node] for node in handed]
    loop.items = [item for item in loop.items if isinstance(item, Scope) or item.operation != "variable"]


def fori_loop(start: int, stop: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """One of a known length is written out, so that its weights become constants."""
    if not isinstance(stop, Symbols):
        for index in range(start, stop):
            state = body(index, state)
        return state
    return while_loop(lambda at: at[0] < stop, lambda at: (at[0] + 1, body(*at)), (start, state), counts=True)[1]


def scan(body: Callable[[Any, Any], Any], state: Any, rows: Symbols) -> tuple[Any, Stored | None]:
    """The results of all the passes go to memory, since they may be many."""
    graph, stored = current(), None

    def step(index: Symbols, state: Any) -> Any:
        nonlocal stored
        state, result = body(state, rows[index])
        if result is not None:
            stored = Stored(len(graph.slots), (len(rows), *result.shape[:-1]))
            graph.new_slot(stored)
            for row, value in zip(
                flattened(index * result.size + np.arange(result.size)), flattened(result), strict=True
            ):
                graph.store(stored.slot, row, value)
        return state

    return fori_loop(0, Symbols(len(rows)), step, state), stored


def switch(index: Symbols, branches: Sequence[Callable[[Any], Any]], operand: Any) -> Any:
    result = branches[0](operand)
    for number, branch in enumerate(branches[1:], 1):
        result = np.where(index == number, branch(operand), result)
    return result


def optimization_barrier(array: Symbols) -> Symbols:
    return array


def variables_for(scope: Scope, state: Any, *, first_is_uniform: bool = False) -> Any:
    def variable(first: Value) -> Node:
        boolean, uniform = is_boolean(first), first_is_uniform and not scope.variables
        scope.variables.append(
            Node("variable", (first if boolean else operations.number(first),), scope, boolean, uniform)
        )
        return scope.variables[-1]

    return jax.tree.map(lambda leaf: entrywise(variable, leaf), state)


def flattened(state: Any) -> list[Value]:
    return [value for leaf in jax.tree.leaves(state) for value in entries_of(leaf).flat]
