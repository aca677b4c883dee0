"""The record of a function: each operation on single numbers, once, in the outermost loop that it can be in."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnmc_lib.tracing.interpreter import Unsupported

MOST_NODES = 20_000  # LLVM takes about as long over these as XLA does over the arrays
CONDITIONS = {"less", "less_equal", "equal", "not_equal", "logical_and", "logical_or", "logical_not"}

type Value = Node | float | bool  # a whole number is a float too


class Node:
    """An operation, named as in NumPy. It is ``uniform`` if the samples that are solved together share its result."""

    __slots__ = ("arguments", "boolean", "operation", "scope", "uniform")

    def __init__(self, operation: str, arguments: tuple[Any, ...], scope: Scope, boolean: bool, uniform: bool) -> None:
        self.operation, self.arguments, self.scope = operation, arguments, scope
        self.boolean, self.uniform = boolean, uniform


@dataclass(eq=False)
class Scope:
    """The whole function, or a loop. That runs for as long as its ``condition`` holds in any sample."""

    depth: int
    items: list[Node | Scope] = field(default_factory=list)  # in order
    variables: list[Node] = field(default_factory=list)  # each with its first value as its argument
    condition: Value = False
    body_start: int = 0  # the items before it give the condition
    updates: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Subroutine:
    """Operations that are compiled once, and called from several places."""

    number: int
    parameters: list[Node]
    nodes: list[Node]  # in order
    results: list[Node]

    def __repr__(self) -> str:
        return f"subroutine{self.number}"


class Graph:
    """Its ``slots`` are the arrays that the function reads and writes."""

    def __init__(self) -> None:
        self.root = self.scope = Scope(0)
        self.slots: list[Any] = []
        self.subroutines: list[Subroutine] = []
        self.differentiating = False  # the chain rule can't see into a subroutine
        self._known: dict[tuple[Any, ...], Node] = {}
        self._operations = 0
        self._tables: dict[bytes, int] = {}

    def node(self, operation: str, *arguments: Any) -> Node:
        """A function of its arguments alone. Any that aren't values say where to read."""
        if (found := self._known.get(key := _key(operation, arguments))) is not None:
            return found
        self._operations += operation != "look_up"  # a table has a node for each entry, and few of them are compiled
        if self._operations > MOST_NODES:
            raise Unsupported("too many operations")
        scope, uniform = self.root, operation not in ("load", "argument")
        for argument in arguments:
            if argument.__class__ is Node:
                scope, uniform = (
                    argument.scope if argument.scope.depth > scope.depth else scope,
                    uniform and argument.uniform,
                )
        boolean = operation in CONDITIONS or (operation == "where" and is_boolean(arguments[1]))
        found = self._known[key] = Node(operation, arguments, scope, boolean, uniform)
        scope.items.append(found)
        return found

    def recorded(self, operation: str, *arguments: Any) -> Node | None:
        return self._known.get(_key(operation, arguments))

    def store(self, slot: int, row: Value, value: Value) -> None:
        self.scope.items.append(Node("store", (slot, row, value), self.scope, False, False))

    def new_slot(self, content: Any) -> int:
        self.slots.append(content)
        return len(self.slots) - 1

    def table(self, numbers: np.ndarray) -> int:
        """The slot of some constants."""
        if (key := numbers.tobytes()) not in self._tables:
            self._tables[key] = self.new_slot(numbers)
        return self._tables[key]

    @contextmanager
    def inner(self) -> Iterator[Scope]:
        outer = self.scope
        self.scope = Scope(outer.depth + 1)
        try:
            yield self.scope
        finally:
            self.scope = outer


def _key(operation: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """True and 1.0 would be equal as keys, and so would the two zeros."""
    return (operation, *[x if x.__class__ is Node else repr(x) for x in arguments])


def is_boolean(value: Value) -> bool:
    return value.boolean if isinstance(value, Node) else isinstance(value, bool)


_current: ContextVar[Graph] = ContextVar("graph")
current = _current.get


@contextmanager
def new_graph() -> Iterator[Graph]:
    token = _current.set(Graph())
    try:
        yield current()
    finally:
        _current.reset(token)
