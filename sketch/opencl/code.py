"""One kernel's OpenCL C: its arrays, its filled holes, and the file around its template."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sketch.emit.describe import Fact, as_lines, kernel_name
from sketch.emit.expressions import literal, type_name
from sketch.emit.formatting import format_c
from sketch.emit.holes import Anchored, Filler, Statement
from sketch.emit.rendering import render
from sketch.ir.graph import Array, DType
from sketch.ir.index import Index, Names, size, variable
from sketch.ir.stages import Access, Apply, Buffer, Formula, Lookup, Number, Offsets
from sketch.ir.table import Table
from sketch.ir.view import View
from sketch.opencl.addressing import Address, Position, coordinates_in, held_name, lane_step
from sketch.opencl.budget import TYPICAL_GPU, Budget, Sizing

# OpenCL promises 1,024 bytes of arguments, and an array may take 16.
_MOST_PASSED = 60
# A smaller constant lies in the arena. A larger one is shared by the workloads that have it.
SHARED_BYTES = 4096
# Below this, sums of a few indices fit 32 bits.
LONG_INDEX = 2**29
# The types that others are made of, and the order in which all are defined.
_MADE_OF = {"b8": ("i8", "u8"), "f16": ("f32", "u16")}
_TYPES = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f32", "f64", "b8", "f16")
_NAMED_STRIDE = 16
_ROUNDED = ("divide", "floor_divide", "sqrt")


@dataclass(frozen=True, eq=False)
class Launch:
    """One `__kernel`. It takes `passed`, then the arena and the places of `placed` in that."""

    name: str
    source: str = field(repr=False)
    passed: tuple[Buffer, ...]
    placed: tuple[Buffer, ...]
    # They follow those places.
    offsets: tuple[int, ...]
    written: frozenset[Buffer]
    size: Callable[[Budget], Sizing]
    has_long_indices: bool
    has_float64: bool
    # Whether it divides, or takes roots of, float32.
    divides: bool
    # The failures that it can report, by their numbers from 1.
    checks: tuple[str, ...]

    def options(self, sizing: Sizing) -> list[str]:
        return _options(sizing, self.has_long_indices)


class Hole(NamedTuple):
    """A function that computes a formula, and stores its results or returns them."""

    name: str
    parameters: list[str]
    statements: list[Statement]
    results: list[str]
    types: list[str]


class Heading(NamedTuple):
    ops: Sequence[str]
    facts: Sequence[Fact]
    # Whether it takes its offsets at run time, to share its C with others.
    is_repeated: bool = False


class Code:
    def __init__(self, heading: Heading) -> None:
        self._heading, self._names = heading, Names()
        self._pointers: dict[Buffer, str] = {}
        self._written: set[Buffer] = set()
        self._tables: dict[Table, Buffer] = {}
        self._types: set[str] = set()
        self._offsets: list[int] = []
        self._strides: dict[str, int] = {}
        self._checks: dict[str, int] = {}
        self._fault = Buffer("fault", np.dtype("int64"), 3)
        self._largest, self.divides = 0, False
        for taken in ("arena", "places", "arrays", "a", "offsets"):
            self._names.of(taken, taken)

    def name(self, stem: str, key: object) -> str:
        return self._names.of(stem, key)

    def pointer(self, stem: str, buffer: Buffer, is_written: bool = False) -> str:
        """Of global memory, or of a tile."""
        self.reaches(buffer.size)
        self.uses(buffer.dtype)
        # OpenCL C has a keyword `constant`.
        name = self._names.of("constants" if stem == "constant" else stem, buffer)
        if buffer.space != "local":
            self._pointers[buffer] = name
            self._written |= {buffer} if is_written else set()
        return f"a->{name}"

    def constant(self, stem: str, values: Array) -> str:
        return self.pointer(stem, Buffer.holding(values))

    def uses(self, dtype: DType) -> None:
        self._types.add(type_name(dtype))

    def reaches(self, *numbers: int) -> None:
        """Notes numbers that an index has to hold."""
        self._largest = max([self._largest, *map(abs, numbers)])

    def report(self, failure: str) -> str:
        number = self._checks.setdefault(failure, len(self._checks) + 1)
        return f"{self.pointer('fault', self._fault, True)}, {number}"

    def table(self, table: Table) -> tuple[str, str]:
        if table not in self._tables:
            dtype = np.int32 if max(table) < LONG_INDEX else np.int64
            self._tables[table] = Buffer.holding(np.array(table, dtype))
        return self.pointer("indices", self._tables[table]), type_name(self._tables[table].dtype)

    def stride(self, access: Access | None, coordinate: str, stride: int) -> Index:
        """A long one goes by a name."""
        if abs(stride) < _NAMED_STRIDE:
            return stride
        stem = f"{self._pointers[access.buffer] if access else 'position'}_{coordinate}_stride"
        name = self._names.of(stem.upper(), (stem, abs(stride)))
        self._strides[name] = abs(stride)
        return size(name, abs(stride)) * (1 if stride > 0 else -1)

    def address(self, view: View, position: Position, access: Access | None = None) -> Address:
        self.reaches(view.offset, *(axis.stride * axis.length for axis in view.axes))
        start: Index = view.offset
        if self._heading.is_repeated:
            start = variable(f"a->offsets[{len(self._offsets)}]")
            self._offsets.append(view.offset)
        return Address(view, start, position, self, access)

    def hole(
        self,
        name: str,
        formula: Formula,
        position: Position,
        stores: Sequence[Access] = (),
        results: Sequence[Anchored] = (),
        skipped: str = "",
    ) -> Hole:
        """`skipped` is C for a mask of the lanes that are not to be stored."""
        self.reaches(math.prod(formula.shape))
        for term in formula.terms:
            self.uses(term.dtype)
            is_single = term.dtype.kind == "f" and term.dtype.itemsize < 8
            self.divides |= is_single and isinstance(term, Apply) and term.function in _ROUNDED
        filler = _Filler(self, formula, position, results, name == "weight")
        values = filler.fill(bool(stores) and all(x.buffer.space != "local" for x in stores))
        for store, value, result in zip(stores, values, formula.results, strict=False):
            text = self._store(store, value, filler.labels[result], position, skipped)
            filler.statements.append(Statement(text))
        types = list(map(type_name, formula.dtypes))
        return Hole(name, position.parameters, filler.statements, values * (not stores), types)

    def launch(
        self, template: str, sizer: Callable[[Budget], Sizing], /, **values: object
    ) -> Launch:
        """A template defines its functions, and in its block `body` the kernel's statements."""
        can_pass = [x for x in self._pointers if _has_own_memory(x)]
        largest = set(sorted(can_pass, key=lambda x: -x.nbytes)[:_MOST_PASSED])
        passed = tuple(x for x in can_pass if x in largest)
        placed = tuple(x for x in self._pointers if x not in largest)
        types = self._types.union(*(_MADE_OF.get(name, ()) for name in self._types))
        is_long = self._largest >= LONG_INDEX
        values |= {
            "heading": as_lines(self._heading.facts),
            "options": _options(sizer(TYPICAL_GPU), is_long),
            "types": [name for name in _TYPES if name in types],
            "strides": self._strides,
            "offsets": len(self._offsets),
            "passed": list(map(self._described, passed)),
            "placed": list(map(self._described, placed)),
        }
        path = f"opencl/{template}.c.j2"
        name = kernel_name(self._heading.ops, render(path, name="", **values))
        source, written = format_c(render(path, name=name, **values)), frozenset(self._written)
        needs = is_long, "f64" in types, self.divides, tuple(self._checks)
        return Launch(name, source, passed, placed, (*self._offsets,), written, sizer, *needs)

    def tile_offset(self, access: Access, position: Position, in_lanes: bool = False) -> str:
        """A macro of the tile's name gives it."""
        coordinates = coordinates_in(access, position, in_lanes).values()
        return f"{self._names.of('', access.buffer).upper()}_AT({', '.join(map(str, coordinates))})"

    def _store(
        self, store: Access, value: str, label: str, position: Position, skipped: str
    ) -> str:
        base = self.pointer(f"{label}_output" if self._written else "output", store.buffer, True)
        if store.buffer.space == "local":
            place = f"{base} + {self.tile_offset(store, position)}"
            return f"write_{held_name(store.dtype)}({place}, {value}, n)"
        return self.address(store.view, position, store).store(base, value, skipped)

    def _described(self, buffer: Buffer) -> Mapping[str, object]:
        kind = "struct fault" if buffer is self._fault else type_name(buffer.dtype)
        const = "" if buffer in self._written else "const "
        has_offset = buffer.space in ("input", "output")
        return {
            "name": self._pointers[buffer],
            "type": f"{const}__global {kind} *",
            "has_offset": has_offset,
        }


class _Filler(Filler):
    def __init__(
        self,
        code: Code,
        formula: Formula,
        position: Position,
        results: Sequence[Anchored],
        is_weights: bool,
    ) -> None:
        super().__init__(formula, results, is_weights)
        self._code, self._position = code, position

    def number(self, stem: str, number: Number, reader: tuple[Apply, int] | None = None) -> str:
        if number.passed is None:
            return literal(number.value)
        return f"broadcast_{type_name(number.dtype)}({self._code.pointer(stem, number.passed)})"

    def report(self, failure: str) -> str:
        return self._code.report(failure)

    def load(self, index: int, term: Access | Offsets) -> tuple[str, str]:
        code, position = self._code, self._position
        if isinstance(term, Offsets):
            offsets = code.address(term.view, position).offsets()
            return "position", f"to_{type_name(term.dtype)}({offsets})"
        base = code.pointer(self.labels[index], term.buffer)
        stem = base.removeprefix("a->")
        if term.buffer.space == "local":
            return stem, self._read(term, base)
        address = code.address(term.view, position, term)
        if isinstance(term, Lookup):
            indices = [self.value(at, "index") for at in term.operands]
            return "picked", address.look_up(base, term, indices)
        return stem, address.load(base)

    def _read(self, term: Access, base: str) -> str:
        kind, position = held_name(term.dtype), self._position
        step, first = lane_step(term, position), self._code.tile_offset(term, position)
        if step == 0:
            return f"splat_{kind}({base}[{first}])"
        if step == 1 or (step == 2 and len(position.coordinates[position.along or ""]) == 1):
            return f"read{'_even' * (step - 1)}_{kind}({base} + {first})"
        return f"pick_{kind}({base}, {self._code.tile_offset(term, position, True)}, n)"


def _has_own_memory(buffer: Buffer) -> bool:
    is_large = buffer.space == "constant" and buffer.nbytes >= SHARED_BYTES
    return is_large or buffer.space in ("input", "output")


def _options(sizing: Sizing, has_long_indices: bool) -> list[str]:
    defines = {"PLACE": "long" if has_long_indices else "int", **sizing.defines}
    return [f"-D{name}={value}" for name, value in defines.items()]
