"""A graph as LLVM's text: one function, which works through a block of samples in groups of ``LANES``.

What all the samples share, such as a fixed step's time, is a single number, and is computed once for each group.
"""

import struct
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from nnmc_lib.native.elementary import SERIES
from nnmc_lib.native.graph import Graph, Node, Scope, Subroutine, Value, is_boolean, new_graph
from nnmc_lib.native.operations import IN_C, ancestors
from nnmc_lib.native.symbols import Symbols

LANES = 8  # two or more of a processor's vectors keep it busier than one. Beyond 16 they spill from its registers
NUMBERS, FLAGS, BITS, INDICES = (f"<{LANES} x {entry}>" for entry in ("double", "i1", "i64", "i32"))

# Each takes its arguments' type, and then their names.
ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
TEMPLATES = {name: f"{code} contract {{0}} {{1}}, {{2}}" for name, code in ARITHMETIC.items()}
COMPARISONS = {"less": "olt", "less_equal": "ole", "equal": "oeq", "not_equal": "une"}
TEMPLATES |= {name: f"fcmp {code} {{0}} {{1}}, {{2}}" for name, code in COMPARISONS.items()}
INTRINSICS = {"absolute": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "rint"}
TEMPLATES |= {name: f"call {{0}} @llvm.{code}({{0}} {{1}})" for name, code in INTRINSICS.items()}
TEMPLATES |= {"negative": "fneg {0} {1}", "logical_and": "and {0} {1}, {2}", "logical_or": "or {0} {1}, {2}"}

# A whole number below 2 ** 51 that is added to this one appears in its last bits.
SHIFTER, EXPONENT_BIAS = 2.0**52, 1023


def kernel_text(graph: Graph) -> str:
    """It defines ``kernel(slots, count)``. A slot that differs among samples has a row of ``count`` for each number."""
    body = _Body(graph.root, "group", {})
    return "\n".join(
        [
            *body.declarations.values(),
            "define void @kernel(ptr %slots, i64 %count) nounwind {\nentry:",
            *_slot_addresses(range(len(graph.slots))),
            f"br label %group\ngroup:\n%first = phi i64 [0, %entry], [%next, %{body.block}]",
            *body.lines,
            f"%next = add i64 %first, {LANES}\n%more = icmp slt i64 %next, %count",
            "br i1 %more, label %group, label %done\ndone:\nret void\n}",
        ]
    )


def _slot_addresses(slots: Iterable[int]) -> list[str]:
    return [f"%at{n} = getelementptr ptr, ptr %slots, i64 {n}\n%slot{n} = load ptr, ptr %at{n}" for n in slots]


def _subroutine_texts(subroutine: Subroutine) -> dict[str, str]:
    """Its own, and the declarations of what it calls."""
    names = {node: f"%x{place}" for place, node in enumerate(subroutine.parameters)}
    parameters = ", ".join(["ptr %slots", *(f"{_type(node, node.uniform)} {name}" for node, name in names.items())])
    body, kind = _Body(Scope(0, list(subroutine.nodes)), "entry", names, subroutine.results), _results_type(subroutine)
    tables = sorted({node.arguments[0] for node in subroutine.nodes if node.operation == "look_up"})
    gathered = "poison"
    for place, result in enumerate(subroutine.results):
        gathered = body.new(f"insertvalue {kind} {gathered}, {NUMBERS} {body.name(result)}, {place}")
    head = f"define internal fastcc {kind} @{subroutine}({parameters}) nounwind {{\nentry:"
    text = "\n".join([head, *_slot_addresses(tables), *body.lines, f"ret {kind} {gathered}\n}}"])
    return body.declarations | {repr(subroutine): text}


def _results_type(subroutine: Subroutine) -> str:
    return f"[{len(subroutine.results)} x {NUMBERS}]"


@cache
def _series_text(name: str, count: int, single: bool) -> tuple[str, str]:
    """A function's name and its text. A lane's result doesn't depend on the others', even if one is out of range."""
    with new_graph() as graph:
        names = {Node("argument", (), graph.root, False, single): f"%x{place}" for place in range(count)}
        value, in_range = (result.entries.item() for result in SERIES[name](*map(Symbols, names)))
    body, kind = _Body(graph.root, "entry", names, [value, in_range]), _type(value, single)
    parameters = ", ".join(f"{kind} {x}" for x in names.values())
    fast, within = body.name(value, single), f"{_type(in_range, single)} {body.name(in_range, single)}"
    all_within = within if single else f"i1 {body.new(f'call i1 @llvm.vector.reduce.and({within})')}"
    function, in_c = (f"{name}.series", IN_C[name]) if single else (f"{name}.series.lanes", f"{IN_C[name]}.lanes")
    text = f"""define internal {kind} @{function}({parameters}) nounwind {{
entry:
{"\n".join(body.lines)}
br {all_within}, label %done, label %beyond
done:
ret {kind} {fast}
beyond:
%slow = call {kind} @{in_c}({parameters})
%mixed = select {within}, {kind} {fast}, {kind} %slow
ret {kind} %mixed
}}"""
    return function, text


class _Body:
    """The ``lines`` of a function, from one block on, and the ``declarations`` of what they call."""

    def __init__(self, scope: Scope, block: str, names: dict[Node, str], results: Sequence[Value] = ()) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.block, self._names = block, dict(names)
        self._spread: dict[tuple[str, Node], str] = {}  # shared numbers as vectors, in the block that made them
        self._needed = ancestors([*_effects(scope), *results]) - set(names)
        self._write(scope.items)

    def new(self, instruction: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {instruction}")
        return f"%v{len(self.lines) - 1}"

    def name(self, value: Value, single: bool = False) -> str:
        """As a vector, or as a ``single`` number, which only a constant or a uniform node has."""
        if not isinstance(value, Node):
            constant = str(value).lower() if isinstance(value, bool) else f"0x{struct.pack('>d', value).hex()}"
            return constant if single else f"splat ({_type(value, single=True)} {constant})"
        if single or not value.uniform:
            return self._names[value]
        if (self.block, value) not in self._spread:
            kind = _type(value)
            first = self.new(f"insertelement {kind} poison, {self._operand(value, single=True)}, i64 0")
            spread = self.new(f"shufflevector {kind} {first}, {kind} poison, {INDICES} zeroinitializer")
            self._spread[self.block, value] = spread
        return self._spread[self.block, value]

    def _operand(self, value: Value, single: bool) -> str:
        return f"{_type(value, single)} {self.name(value, single)}"

    def _write(self, items: list[Node | Scope]) -> None:
        for item in items:
            if isinstance(item, Scope):
                self._write_loop(item)
            elif item in self._needed:
                self._names[item] = self._operation(item, *item.arguments)

    def _write_loop(self, loop: Scope) -> None:
        firsts = [self.name(variable.arguments[0], variable.uniform) for variable in loop.variables]
        label, before = f"loop{len(self.lines)}", self.block
        self.lines.append(f"br label %{label}\n{label}:")
        places = range(len(self.lines), len(self.lines) + len(loop.variables))
        self._names |= {variable: self.new("") for variable in loop.variables}  # filled in once the body is known
        self.block = label
        self._write(loop.items[: loop.body_start])
        goes_on = self._any(loop.condition)
        self.lines.append(f"br i1 {goes_on}, label %{label}.body, label %{label}.end\n{label}.body:")
        self.block = f"{label}.body"
        self._write(loop.items[loop.body_start :])
        for place, variable, first, update in zip(places, loop.variables, firsts, loop.updates, strict=True):
            sources = f"[{first}, %{before}], [{self.name(update, variable.uniform)}, %{self.block}]"
            self.lines[place] += f"phi {_type(variable, variable.uniform)} {sources}"
        self.lines.append(f"br label %{label}\n{label}.end:")
        self.block = f"{label}.end"

    def _operation(self, node: Node, *arguments: Any) -> str:
        single = node.uniform
        match node.operation:
            case "last":
                return self.name(arguments[0], single)
            case "where":
                return self.new(f"select {', '.join(self._operand(x, single) for x in arguments)}")
            case "logical_not":
                return self.new(f"xor {self._operand(arguments[0], single)}, {self.name(True, single)}")
            case "load":
                return self.new(f"load {NUMBERS}, ptr {self._place(*arguments)}, align 8")
            case "store":
                value, place = self.name(arguments[2]), self._place(*arguments[:2])
                self.lines.append(f"store {NUMBERS} {value}, ptr {place}, align 8")
                return ""
            case "call":
                return self._call_subroutine(*arguments)
            case "result":
                call, place = arguments
                result = self.new(f"extractvalue {_results_type(call.arguments[0])} {self._names[call]}, {place}")
                return self.new(f"extractelement {NUMBERS} {result}, i64 0") if single else result
            case "look_up":
                return self._look_up(node, *arguments)
            case "power_of_two":
                return self._power_of_two(self.name(arguments[0], single), single)
            case "binary_exponent":
                return self._binary_exponent(self.name(arguments[0], single), single)
        names = [self.name(x, single) for x in arguments]
        if node.operation in IN_C:
            return self._call(node.operation, names, single=single)
        return self.new(TEMPLATES[node.operation].format(_type(arguments[0], single), *names))

    def _place(self, slot: int, row: Value) -> str:
        """Of this group's samples in a row."""
        index = self.new(f"fptosi double {self.name(row, single=True)} to i64") if isinstance(row, Node) else int(row)
        offset = self.new(f"add i64 {self.new(f'mul i64 {index}, %count')}, %first")
        return self.new(f"getelementptr double, ptr %slot{slot}, i64 {offset}")

    def _look_up(self, node: Node, slot: int, size: int, index: Value) -> str:
        """The index is kept within the table whatever it is, even a NaN."""
        if not node.uniform:
            self.declarations["look_up"] = LOOK_UP
            return self.new(f"call {NUMBERS} @look_up(ptr %slot{slot}, i32 {size - 1}, {NUMBERS} {self.name(index)})")
        if isinstance(index, Node):
            whole = self.new(f"call i32 @llvm.fptosi.sat.i32.f64(double {self.name(index, single=True)})")
            kept = self.new(f"call i32 @llvm.umin.i32(i32 {whole}, i32 {size - 1})")
        else:
            kept = str(int(index))
        return self.new(f"load double, ptr {self.new(f'getelementptr double, ptr %slot{slot}, i32 {kept}')}")

    def _call(self, name: str, arguments: list[str], *, single: bool) -> str:
        function, count, kind = IN_C[name], len(arguments), "double" if single else NUMBERS
        self.declarations[function] = f"declare double @{function}({', '.join(['double'] * count)})"
        if not single:
            function, text = f"{function}.lanes", _lane_by_lane(function, count)
            self.declarations[function] = text
        if name in SERIES:
            function, text = _series_text(name, count, single)
            self.declarations[function] = text
        return self.new(f"call {kind} @{function}({', '.join(f'{kind} {x}' for x in arguments)})")

    def _call_subroutine(self, subroutine: Subroutine, needed: Value, *arguments: Value) -> str:
        if repr(subroutine) not in self.declarations:
            self.declarations |= _subroutine_texts(subroutine)
        pairs = zip(arguments, subroutine.parameters, strict=True)
        passed = ", ".join(["ptr %slots", *(self._operand(x, parameter.uniform) for x, parameter in pairs)])
        call = f"call fastcc {(kind := _results_type(subroutine))} @{subroutine}({passed})"
        if needed is True:
            return self.new(call)
        label, before = f"call{len(self.lines)}", self.block
        self.lines.append(f"br i1 {self._any(needed)}, label %{label}, label %{label}.end\n{label}:")
        results, self.block = self.new(call), f"{label}.end"
        self.lines.append(f"br label %{self.block}\n{self.block}:")
        return self.new(f"phi {kind} [{results}, %{label}], [zeroinitializer, %{before}]")

    def _any(self, flags: Value) -> str:
        if isinstance(flags, Node) and flags.uniform:
            return self.name(flags, single=True)
        return self.new(f"call i1 @llvm.vector.reduce.or({FLAGS} {self.name(flags)})")

    def _power_of_two(self, exponent: str, single: bool) -> str:
        numbers, whole, width = _bit_types(single)
        shifted = self.new(f"fadd {numbers} {exponent}, {self.name(SHIFTER + EXPONENT_BIAS, single)}")
        bits = self.new(f"shl {whole} {self.new(f'bitcast {numbers} {shifted} to {whole}')}, {width}")
        return self.new(f"bitcast {whole} {bits} to {numbers}")

    def _binary_exponent(self, positive: str, single: bool) -> str:
        numbers, whole, width = _bit_types(single)
        bits = self.new(f"lshr {whole} {self.new(f'bitcast {numbers} {positive} to {whole}')}, {width}")
        shifted = self.new(
            f"or {whole} {bits}, {self.new(f'bitcast {numbers} {self.name(SHIFTER, single)} to {whole}')}"
        )
        number = self.new(f"bitcast {whole} {shifted} to {numbers}")
        return self.new(f"fsub {numbers} {number}, {self.name(SHIFTER + EXPONENT_BIAS, single)}")


def _bit_types(single: bool) -> tuple[str, str, str]:
    """The type of numbers, that of their bits, and how many of those are the fraction's."""
    return ("double", "i64", "52") if single else (NUMBERS, BITS, "splat (i64 52)")


def _type(value: Value, single: bool = False) -> str:
    if single:
        return "i1" if is_boolean(value) else "double"
    return FLAGS if is_boolean(value) else NUMBERS


def _effects(scope: Scope) -> list[Any]:
    """What must be computed: all that is stored, and all that a loop carries."""
    found: list[Any] = [scope.condition, *scope.variables, *scope.updates]
    for item in scope.items:
        found += _effects(item) if isinstance(item, Scope) else [item] * (item.operation == "store")
    return found


def _lane_loop(name: str, parameters: str, vectors: list[str], body: str) -> str:
    """A function whose ``body`` gives ``%result`` from one lane of each vector, which is ``%x`` and so on."""
    lanes = "\n".join(f"%{vector} = extractelement {NUMBERS} %{vector}s, i64 %lane" for vector in vectors)
    parameters += ", ".join(f"{NUMBERS} %{v}s" for v in vectors)
    return f"""define internal {NUMBERS} @{name}({parameters}) nounwind {{
entry:
%results = alloca {NUMBERS}
br label %loop
loop:
%lane = phi i64 [0, %entry], [%next, %loop]
{lanes}
{body}
%place = getelementptr double, ptr %results, i64 %lane
store double %result, ptr %place
%next = add i64 %lane, 1
%more = icmp slt i64 %next, {LANES}
br i1 %more, label %loop, label %done
done:
%all = load {NUMBERS}, ptr %results
ret {NUMBERS} %all
}}"""


def _lane_by_lane(function: str, count: int) -> str:
    vectors = ["x", "y"][:count]
    call = f"%result = call double @{function}({', '.join(f'double %{vector}' for vector in vectors)})"
    return _lane_loop(f"{function}.lanes", "", vectors, call)


# The load is volatile, so that a loop sees the flag that Ctrl-C sets.
LOOK_UP = _lane_loop(
    "look_up",
    "ptr %table, i32 %last, ",
    ["x"],
    """%whole = call i32 @llvm.fptosi.sat.i32.f64(double %x)
%index = call i32 @llvm.umin.i32(i32 %whole, i32 %last)
%address = getelementptr double, ptr %table, i32 %index
%result = load volatile double, ptr %address""",
)
