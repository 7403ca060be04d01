"""Writes the OpenCL C of one launch: its arrays, its holes, and the file around its template."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sketch.emit.describe import kernel_name
from sketch.emit.expressions import expression, literal, type_name
from sketch.emit.formatting import format_c
from sketch.emit.holes import Anchored, Filler, Statement
from sketch.emit.pruning import pruned
from sketch.emit.rendering import render
from sketch.ir.graph import Array, DType
from sketch.ir.index import Index, Names, size, variable
from sketch.ir.stages import Access, Apply, Buffer, Formula, Lookup, Number, Offsets
from sketch.ir.table import Table
from sketch.opencl.addressing import GlobalAddress, VectorPosition, Viewed, lane_type
from sketch.opencl.budget import TYPICAL_GPU, GroupBudget, LaunchSize
from sketch.opencl.divisors import Divisor

# The most arrays that are arguments. OpenCL promises 1,024 bytes of those, and one may take 16.
_MOST_PASSED = 60
# A constant of this size is uploaded once for all workloads. A smaller one lies in the arena.
_SHARED_BYTES = 4096
# Indices have 64 bits if any number is this large. Below it, a sum of a few fits 32.
LONG_INDEX = 2**29
# The types that runtime/opencl/ builds each of these two on.
_MADE_OF = {"b8": ("i8", "u8"), "f16": ("f32", "u16")}
# The order in which a kernel defines the types that it uses.
_TYPES = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f32", "f64", "b8", "f16")
# A stride this long is written as a named macro.
_NAMED_STRIDE = 16
# The functions that some devices do not round correctly in float32.
_DIVIDING = ("divide", "floor_divide", "sqrt")


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    """One `__kernel` function, with what the host has to know to build and enqueue it.

    Its arguments are `passed`, then the arena if anything is `placed`, and then a table of where
    those lie in the arena, followed by `offsets`, if that table is not empty.
    """

    name: str
    source: str = field(repr=False)
    passed: tuple[Buffer, ...]
    placed: tuple[Buffer, ...]
    # The offsets of its views, where it takes those at run time.
    offsets: tuple[int, ...]
    written: frozenset[Buffer]
    size: Callable[[GroupBudget], LaunchSize]
    has_float64: bool
    # Whether it divides, or takes roots of, float32.
    divides: bool
    # The failures that it can report, by their numbers from 1.
    checks: tuple[str, ...]
    # The buffer that each member of its `struct arrays` points at.
    pointers: Mapping[str, Buffer] = field(repr=False)


class DeviceHole(NamedTuple):
    """A C function that computes a formula on one vector, and stores or returns its results."""

    name: str
    # The C type of each parameter after `a`, the arrays. Pruning takes out those that are not read.
    parameters: Mapping[str, str]
    statements: list[Statement]
    # The C for what it returns, which is nothing if it stores, and the formula's result types.
    results: list[str]
    types: list[str]
    # Whether the kernel has the same function already, under this name.
    is_duplicate: bool

    def call(self, **arguments: object) -> str:
        """Returns the C for a call. An argument that is not given is the variable of its name."""
        return f"{self.name}(a, {', '.join(str(arguments.get(x, x)) for x in self.parameters)})"


class LaunchWriter:
    """Collects the arrays, types and strides that a launch's holes use, and then renders it.

    The launch is named after `ops`. If it `is_repeated`, it takes its views' offsets at run time,
    so that kernels which differ only in those share their C.
    """

    def __init__(self, ops: Sequence[str], is_repeated: bool = False) -> None:
        self._ops, self._is_repeated, self.names = ops, is_repeated, Names()
        self._pointers: dict[Buffer, str] = {}
        self._written: set[Buffer] = set()
        self._tables: dict[Table, Buffer] = {}
        self._types: set[str] = set()
        self._offsets: list[int] = []
        self._strides: dict[str, int] = {}
        self._checks: dict[str, int] = {}
        self._hole_names: dict[object, str] = {}
        self._fault = Buffer("fault", np.dtype("int64"), 3)
        self._largest, self.divides = 0, False

    def pointer(self, stem: str, buffer: Buffer, is_written: bool = False) -> str:
        """Returns the C for a pointer to `buffer`, which is named after `stem` at its first use."""
        self.reaches(buffer.size)
        self.uses(buffer.dtype)
        # OpenCL C has a keyword `constant`.
        name = self.names.of("constants" if stem == "constant" else stem, buffer)
        if buffer.space != "local":
            self._pointers[buffer] = name
            if is_written:
                self._written.add(buffer)
        return f"a->{name}"

    def constant(self, stem: str, values: Array) -> str:
        """Returns the C for a pointer to a new constant array."""
        return self.pointer(stem, Buffer.holding(values))

    def uses(self, dtype: DType) -> None:
        """Notes that the kernel needs the vector functions of `dtype`."""
        self._types.add(type_name(dtype))

    def reaches(self, *numbers: int) -> None:
        """Notes numbers that an index has to hold, which decide between 32 and 64 bits."""
        self._largest = max([self._largest, *map(abs, numbers)])

    def report(self, failure: str) -> str:
        """Returns the C arguments with which a check reports `failure`."""
        number = self._checks.setdefault(failure, len(self._checks) + 1)
        return f"{self.pointer('fault', self._fault, True)}, {number}"

    def table(self, table: Table) -> tuple[str, str]:
        if table not in self._tables:
            dtype = np.int32 if max(table) < LONG_INDEX else np.int64
            self._tables[table] = Buffer.holding(np.array(table, dtype))
        return self.pointer("indices", self._tables[table]), type_name(self._tables[table].dtype)

    def stride(self, term: Viewed, coordinate: str, stride: int) -> Index:
        if abs(stride) < _NAMED_STRIDE:
            return stride
        array = self._pointers[term.buffer] if isinstance(term, Access) else "position"
        stem = f"{array}_{coordinate}_stride".upper()
        name = self.names.of(stem, (stem, abs(stride)))
        self._strides[name] = abs(stride)
        return size(name, abs(stride)) * (1 if stride > 0 else -1)

    def address(self, term: Viewed, position: VectorPosition) -> GlobalAddress:
        """Returns where the lanes at `position` lie in the view of `term`."""
        view = term.view
        self.reaches(view.offset, *(axis.stride * axis.length for axis in view.axes))
        start: Index = view.offset
        if self._is_repeated:
            start = variable(f"a->offsets[{len(self._offsets)}]")
            self._offsets.append(view.offset)
        return GlobalAddress(term, start, position, self)

    def tile_offset(self, access: Access, position: VectorPosition, each_lane: bool = False) -> str:
        """Returns the C for an offset in local memory. The template defines the macro in it."""
        coordinates = position.coordinates_in(access, each_lane).values()
        return f"{self.names.of('', access.buffer).upper()}_AT({', '.join(map(str, coordinates))})"

    def hole(
        self,
        name: str,
        formula: Formula,
        position: VectorPosition,
        stores: Sequence[Access] = (),
        results: Sequence[Anchored] = (),
        more: Mapping[str, str] | None = None,
        is_weights: bool = False,
    ) -> DeviceHole:
        """Returns a function that computes `formula`. With no `stores`, it returns the results.

        `results` has the C for each `Result` term. `more` has the C types of further parameters. A
        parameter `is_outside` is a mask of the lanes that are not to be stored.
        """
        self.reaches(math.prod(formula.shape))
        for term in formula.terms:
            self.uses(term.dtype)
            is_single = term.dtype.kind == "f" and term.dtype.itemsize < 8
            self.divides |= is_single and isinstance(term, Apply) and term.function in _DIVIDING
        parameters = position.parameters | dict(more or {})
        filler = _DeviceFiller(self, formula, position, results, is_weights)
        for parameter in parameters:
            filler.names.of(parameter, parameter)
        values = filler.fill(bool(stores) and all(x.buffer.space != "local" for x in stores))
        for store, value, result in zip(stores, values, formula.results, strict=False):
            stem = f"{filler.labels[result]}_output" if self._written else "output"
            base = self.pointer(stem, store.buffer, is_written=True)
            if store.buffer.space == "local":
                offset = self.tile_offset(store, position)
                text = f"write_{lane_type(store.dtype)}({base} + {offset}, {value}, n)"
            else:
                skipped = "is_outside" if "is_outside" in parameters else ""
                text = self.address(store, position).store(base, value, skipped)
            filler.statements.append(Statement(text))
        returned, types = [] if stores else values, list(map(type_name, formula.dtypes))
        definition = *parameters.items(), *filler.statements, *returned
        first = self._hole_names.setdefault(definition, name)
        return DeviceHole(first, parameters, filler.statements, returned, types, first != name)

    def launch(
        self, template: str, size: Callable[[GroupBudget], LaunchSize], /, **values: object
    ) -> KernelLaunch:
        """Renders a template of templates/opencl/ with `values`. Fill all its holes first."""
        can_pass = [x for x in self._pointers if _has_own_memory(x)]
        largest = set(sorted(can_pass, key=lambda x: -x.nbytes)[:_MOST_PASSED])
        passed = tuple(x for x in can_pass if x in largest)
        placed = tuple(x for x in self._pointers if x not in largest)
        types = self._types.union(*(_MADE_OF.get(name, ()) for name in self._types))
        index = "long" if self._largest >= LONG_INDEX else "int"

        def sized(budget: GroupBudget) -> LaunchSize:
            return size(budget)._replace(index_type=index)

        values |= {
            "options": sized(TYPICAL_GPU).options,
            "types": [name for name in _TYPES if name in types],
            "strides": self._strides,
            "offsets": len(self._offsets),
            "passed": list(map(self._declaration, passed)),
            "placed": list(map(self._declaration, placed)),
        }
        # The name ends in a digest of the text, so the template leaves a placeholder for it.
        text = pruned(render(f"opencl/{template}.c.j2", **values), "opencl")
        name = kernel_name(self._ops, text)
        source, written = format_c(text.replace("KERNEL_NAME", name)), frozenset(self._written)
        needs = "f64" in types, self.divides, tuple(self._checks)
        pointers = {name: buffer for buffer, name in self._pointers.items()}
        return KernelLaunch(
            name, source, passed, placed, (*self._offsets,), written, sized, *needs, pointers
        )

    def _declaration(self, buffer: Buffer) -> Mapping[str, object]:
        """Returns what the template needs to declare a pointer to global memory."""
        kind = "struct fault" if buffer is self._fault else type_name(buffer.dtype)
        const = "" if buffer in self._written else "const "
        return {
            "name": self._pointers[buffer],
            "type": f"{const}__global {kind} *",
            "has_offset": buffer.space in ("input", "output"),
        }


class _DeviceFiller(Filler):
    """Writes a formula's loads, of global memory and of tiles in local memory."""

    def __init__(
        self,
        writer: LaunchWriter,
        formula: Formula,
        position: VectorPosition,
        results: Sequence[Anchored],
        is_weights: bool,
    ) -> None:
        super().__init__(formula, results, is_weights)
        self._writer, self._position = writer, position

    def number(self, stem: str, number: Number, reader: tuple[Apply, int] | None = None) -> str:
        if number.passed is None:
            return literal(number.value)
        return f"broadcast_{type_name(number.dtype)}({self._writer.pointer(stem, number.passed)})"

    def report(self, failure: str) -> str:
        return self._writer.report(failure)

    def load(self, index: int, term: Viewed) -> tuple[str, str]:
        writer, position = self._writer, self._position
        if isinstance(term, Divisor):
            return "divisor", self._divisor(term)
        if isinstance(term, Offsets):
            offsets = writer.address(term, position).offsets()
            return "position", f"to_{type_name(term.dtype)}({offsets})"
        base = writer.pointer(self.labels[index], term.buffer)
        stem = base.removeprefix("a->")
        if term.buffer.space == "local":
            return stem, self._read_tile(term, base)
        address = writer.address(term, position)
        if isinstance(term, Lookup):
            indices = [self.value(at, "index") for at in term.operands]
            return "picked", address.look_up(base, term, indices)
        return stem, address.load(base)

    def _read_tile(self, term: Access, base: str) -> str:
        kind, position = lane_type(term.dtype), self._position
        step, first = position.lane_step(term), self._writer.tile_offset(term, position)
        if step == 0:
            return f"splat_{kind}({base}[{first}])"
        if step == 1:
            return f"read_{kind}({base} + {first})"
        if step == 2 and len(position.lane_axes) == 1:
            return f"read_even_{kind}({base} + {first})"
        return f"pick_{kind}({base}, {self._writer.tile_offset(term, position, True)}, n)"

    def _divisor(self, term: Divisor) -> str:
        factors = []
        for function, argument, numbers in term.counts:
            self._writer.reaches(term.largest, *numbers)
            first = self._writer.address(argument, self._position).offset(each_lane=True)
            factors.append(f"{function}({', '.join(map(str, (first, *numbers)))})")
        if term.factor > 1:
            factors.append(str(term.factor))
        return expression("cast", [" * ".join(factors)], np.dtype("int32"), term.dtype, [None])


def _has_own_memory(buffer: Buffer) -> bool:
    """Returns whether `buffer` lies outside the arena, if the kernel has an argument to spare."""
    is_large = buffer.space == "constant" and buffer.nbytes >= _SHARED_BYTES
    return is_large or buffer.space in ("input", "output")
