"""Names the pointers, numbers, strides and tables of one kernel, as its holes come to need them."""

import functools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from sketch.cpu.machine import Target
from sketch.cpu.program import ALIGNMENT
from sketch.cpu.schedule.drivers import Ring
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.emit.expressions import literal, scalar_literal, type_name
from sketch.ir.graph import Array, DType
from sketch.ir.index import Index, Names, size, variable
from sketch.ir.rounding import round_up
from sketch.ir.scalars import has_quick_constant
from sketch.ir.stages import AnyKernel, Apply, Buffer, Number, Pipeline, StageKernel
from sketch.symbolic import FEW, is_symbolic

_LONGEST_PRINTED_TABLE = 512
_INT64 = np.dtype("int64")
# The types of the tables that binding a shape can fill.
_DERIVED_TYPES = (_INT64, np.dtype("float32"), np.dtype("float64"))
_FAULT = Buffer("fault", _INT64, 0)


class Arrays:
    """Collects what a kernel's `struct arrays`, strides and tables must hold.

    Each method names one thing, notes it, and returns the C that refers to it. With `dynamic`,
    lengths and a formula's numbers are members of the struct too, so that one C file serves any
    values of them. A pipeline's lengths always are.
    """

    def __init__(self, kernel: AnyKernel, target: Target, lane_bits: int, dynamic: bool) -> None:
        self.size = SizeTable(dynamic or isinstance(kernel, Pipeline))
        self.target, self._passes_numbers = target, dynamic
        self._numbers: list[tuple[str, str, int]] = []
        self.lanes, self.lane_bits = target.lanes(lane_bits), lane_bits
        # The buffers whose pointers are not const.
        self.written = {store.buffer for store in kernel.stores}
        # The buffer that is simply called `output`, if the kernel's last stage writes just one.
        self.only_output: Buffer | None = None
        # Whether the offsets of views are members, so that kernels that differ in them share C.
        self._passes_offsets = isinstance(kernel, StageKernel) and kernel.is_repeated
        self.rings: dict[Buffer, Ring] = {}
        # The C type and the buffer of each pointer, by its name.
        self.pointers: dict[str, tuple[str, Buffer]] = {}
        # The buffers that the kernel is passed, in order.
        self.arguments: dict[Hashable, Buffer] = {}
        # The byte of scratch memory at which each local buffer starts.
        self.offsets: dict[Buffer, int] = {}
        self.scratch_bytes = 0
        self.strides: dict[str, int] = {}
        self.tables: dict[str, tuple[str, Sequence[int]]] = {}
        self._names = Names()
        self._passed_offsets: dict[tuple[str, int], str] = {}
        self._long_tables: dict[Hashable, Buffer] = {}

    def pointer(self, stem: str, buffer: Buffer, dtype: DType, own: bool = False) -> str:
        """Returns the name of the member that points at `buffer`, as elements of `dtype`.

        The first use names it after `stem`. With `own`, it is an array that a stage's template
        knows by that very name.
        """
        name = self._names.of(stem, stem if own else (buffer, dtype))
        if buffer.space != "local":
            self.arguments[buffer] = buffer
        elif buffer not in self.offsets:
            count = self.rings[buffer].size if buffer in self.rings else buffer.size
            self.offsets[buffer] = self.scratch_bytes
            self.scratch_bytes += round_up(count * buffer.dtype.itemsize, ALIGNMENT)
        constant = "" if buffer in self.written else "const "
        self.pointers[name] = constant + type_name(dtype), buffer
        return name

    def report(self, failure: str) -> str:
        """Returns the arguments with which a check fails the call. Its message is a constant."""
        self.arguments[_FAULT] = _FAULT
        self.pointers["fault"] = "sk_fault", _FAULT
        text = np.frombuffer(failure.encode(errors="backslashreplace") + b"\0", np.uint8)
        buffer = self._long_tables.setdefault(failure, Buffer.holding(text))
        return f"a->fault, a->{self.pointer('failure', buffer, text.dtype)}"

    def operand(self, step: Apply, place: int, number: Number, stem: str) -> str:
        """Returns a vector of `number`, which is operand `place` of `step`.

        It stays a literal where the function is much quicker for a known last operand.
        """
        is_last = place == len(step.operands) - 1
        if is_last and not number.passed and has_quick_constant(step.function, step.dtype):
            return literal(number.value)
        return self.number(stem, number)

    def number(self, stem: str, number: Number) -> str:
        """Returns a vector of `number`.

        If it is passed, each use gets its own member, so that the C does not depend on which
        numbers happen to be equal.
        """
        value = number.value
        # A NaN stays a literal, since the expression around it depends on that.
        if number.passed or (self._passes_numbers and value == value):
            member = self._member(stem, value, number.passed)
            return f"broadcast_{type_name(value.dtype)}(&a->{member})"
        return literal(value)

    def scalar(self, stem: str, value: np.generic) -> str:
        """Returns the C for one number, in a function of a pipeline that has the tile `t`."""
        if self._passes_numbers:
            return f"t->a->{self._member(stem, value)}"
        return scalar_literal(value)

    def _member(self, stem: str, value: np.generic, passed: Buffer | None = None) -> str:
        """Adds a member for a number, read from the input `passed` or else from a constant."""
        name = self._names.of(stem, object())
        self._numbers.append((name, type_name(value.dtype), len(self.arguments)))
        self.arguments[name] = passed or _holding(value.dtype, value.tobytes())
        return name

    def stride(self, pointer: str, coordinate: str, value: int) -> Index:
        """Returns a stride of `pointer` along `coordinate`, under a name unless it is tiny."""
        if abs(value) <= (FEW if self.size.dynamic else 1):
            return value
        stem = f"{pointer}_{coordinate}_stride"
        if self.size.dynamic:
            return self.varying(stem, value)
        name = self._names.of(stem.upper(), (stem, value))
        self.strides[name] = value
        return size(name, value)

    def offset(self, stem: str, value: int) -> Index:
        """Returns the offset of a view in its buffer."""
        if not self._passes_offsets:
            return self.varying(stem, value)
        if (stem, value) not in self._passed_offsets:
            self._passed_offsets[stem, value] = self._member(stem, np.int64(value))
        return variable(f"a->{self._passed_offsets[stem, value]}")

    def varying(self, stem: str, value: int) -> Index:
        """Returns a number that follows from the shapes: a member if dynamic, unless it is tiny."""
        if not self.size.dynamic or abs(value) <= FEW:
            return value
        return self.size.signed(self.name_of_size(stem, value), value)

    def name_of_size(self, stem: str, value: int) -> str:
        """Returns a name for a member of `struct sizes`, which no other value has."""
        return self._names.of(stem, (stem, value))

    def table(
        self,
        stem: str,
        values: Sequence[float] | Array,
        dtype: DType = _INT64,
        varies: bool = False,
    ) -> str:
        """Returns the C for a table of `values`.

        It is written into the C, unless it is too long for that, or it `varies` with the sizes of a
        dynamic kernel. Then it is passed as a constant.
        """
        is_passed = varies and self.size.dynamic
        if is_passed and dtype in _DERIVED_TYPES and any(map(is_symbolic, values)):
            return f"a->{self.pointer(stem, Buffer.of_numbers(list(values), dtype), dtype)}"
        array = np.array(values).astype(dtype)
        if is_passed or len(values) > _LONGEST_PRINTED_TABLE:
            key = stem if is_passed else "", array.tobytes()
            buffer = self._long_tables.setdefault(key, Buffer.holding(array))
            return f"a->{self.pointer(stem, buffer, dtype)}"
        name = self._names.of(stem, (dtype, array.tobytes()))
        self.tables[name] = type_name(dtype), tuple(array.tolist())
        return name

    def shifts(self) -> Iterator[tuple[str, Index]]:
        """Yields how far the driver moves each pointer to a piece of a signal, or to a block."""
        for name, (_, buffer) in self.pointers.items():
            if (ring := self.rings.get(buffer)) and ring.piece:
                first, margin, stride = ring.piece
                pitch = self.size.channels(f"{name}_stride", stride)
                yield name, (margin - variable(first)) * pitch

    def form(self) -> Form:
        """Returns the values for `kernel.c.j2`. Everything must have been named by now."""
        pointers, places = [], {key: place for place, key in enumerate(self.arguments)}
        for name, (kind, buffer) in self.pointers.items():
            if is_own := buffer in self.offsets:
                at = self.size(f"{name}_at", self.offsets[buffer], self.offsets[buffer] > 0)
            pointers.append((name, kind, is_own, at if is_own else places[buffer]))
        form = Form(lanes=self.lanes, lane_bits=self.lane_bits, pointers=tuple(pointers))
        form |= {"numbers": tuple(self._numbers), "tables": tuple(self.tables.items())}
        form["strides"] = tuple(self.strides.items())
        return Form(form, sizes=tuple(self.size.block), sizes_at=len(self.arguments))

    def buffers(self, sizes: Sequence[str]) -> tuple[Buffer, ...]:
        """Returns the kernel's arguments. The last holds the members `sizes` of `struct sizes`."""
        if not self.size.dynamic:
            return tuple(self.arguments.values())
        block = [self.size.block[name] for name in sizes]
        return *self.arguments.values(), Buffer.of_numbers(block, _INT64)


@functools.lru_cache(1024)
def _holding(dtype: DType, contents: bytes) -> Buffer:
    return Buffer.holding(np.frombuffer(contents, dtype))
