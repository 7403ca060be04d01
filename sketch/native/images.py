"""A program as the words that the runner reads, and the instructions that set them for a shape."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sketch.cpu.program import DerivedConstant, Program
from sketch.ir.graph import Array, DType
from sketch.ir.rounding import ceil_div
from sketch.native.loading import Library, ffi, runtime
from sketch.native.tables import tabulate
from sketch.symbolic import GUARDS, BindingInstruction, Derivation, Symbolic, is_symbolic, min
from sketch.tensor_info import TensorInfo

# The words of an `sk_program`, and where among them the addresses of its six tables start.
_HEADER_WORDS, _FIRST_TABLE = 14, 6
_UNARY = ("real", "floor", "round", "bit_length", "power_of_two")


class ImageArgument(NamedTuple):
    """An input or an output. Its shape is the `rank` words from `word` on."""

    name: str
    dtype: DType
    layout: str | None
    word: int
    rank: int


@dataclass(eq=False)
class Image:
    """The program for a class of shapes, which may be a single one. It holds no address.

    Its libraries are numbered as `Tables.kernels` are.
    """

    # An `sk_program`, its tables, its derived constants, and the shapes of its arguments.
    words: Array
    # Each row is an `sk_instruction`.
    instructions: Array
    # For each word that is the address of a function: that word, the library and the symbol.
    symbols: Sequence[tuple[int, int, str]]
    # The constants, whose addresses are the words from `first_constant` on.
    constants: Sequence[Array]
    first_constant: int
    inputs: Sequence[ImageArgument]
    outputs: Sequence[ImageArgument]
    # How many turns a call takes, of all its loops together.
    turns: int

    def serves(self, lengths: Sequence[int]) -> bool:
        """Returns whether these lengths are in its class."""
        functions = runtime().functions
        image, _ = _as_c(self.words, self.instructions)
        if tables := functions.sk_bind(image, lengths):
            functions.sk_unbind(tables)
        return bool(tables)


class LoadedImage:
    """An image with the addresses of its kernels and its constants filled in."""

    def __init__(self, image: Image, libraries: Sequence[Library]) -> None:
        self.image, self.libraries = image, libraries
        words, self._functions = image.words.copy(), runtime().functions
        for word, library, symbol in image.symbols:
            words[word] = libraries[library].address(symbol)
        for word, constant in enumerate(image.constants, image.first_constant):
            words[word] = constant.ctypes.data
        self._image, self._memory = _as_c(words, image.instructions)

    @property
    def own_bytes(self) -> int:
        """The memory that it takes, but for its constants."""
        return 2 * self.image.words.nbytes + self.image.instructions.nbytes

    def bind(self, lengths: Sequence[int]) -> Binding | None:
        """Returns the program for these lengths, or None if they are outside the class."""
        tables = self._functions.sk_bind(self._image, lengths)
        return Binding(self, ffi.gc(tables, self._unbind)) if tables else None

    def bind_own(self, lengths: Sequence[int]) -> Binding:
        """Returns the program for lengths that are known to be in the class."""
        if (binding := self.bind(lengths)) is None:
            raise MemoryError("compile: there is no memory for the workload's tables")
        return binding

    def _unbind(self, tables: Any) -> None:
        """As a method, it keeps the libraries and the constants for as long as the tables live."""
        self._functions.sk_unbind(tables)


class Binding(NamedTuple):
    """The program for one shape. `tables` is its `sk_program *`."""

    loaded: LoadedImage
    tables: Any

    def infos(self, arguments: Iterable[ImageArgument]) -> dict[str, TensorInfo]:
        """Returns what the image's inputs or outputs are at this shape."""
        words = ffi.cast(_WORDS, self.tables)
        return {
            name: TensorInfo._unchecked(tuple(words[word : word + rank]), dtype, layout)
            for name, dtype, layout, word, rank in arguments
        }

    def output_forms(self) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        """Returns just the shape and the type of each output, which is quicker than `infos`."""
        words, outputs = ffi.cast(_WORDS, self.tables), self.loaded.image.outputs
        return [(tuple(words[at : at + rank]), dtype) for _, dtype, _, at, rank in outputs]


_WORDS = ffi.typeof("int64_t *")


def _as_c(words: Array, instructions: Array) -> tuple[Any, object]:
    """Returns an `sk_image *`, and what has to be kept for as long as that is used."""
    memory = ffi.from_buffer("int64_t[]", words), ffi.from_buffer("sk_instruction[]", instructions)
    return ffi.new("sk_image *", (*memory, len(words), len(instructions))), memory


def image_of(program: Program, threads: int, derivation: Derivation | None = None) -> Image:
    """Returns the image of a program. If that has symbolic numbers, `derivation` is theirs."""
    tables, functions = tabulate(program), runtime().functions
    writer = _ImageWriter(derivation or Derivation())
    words = writer.words
    words += len(program.inputs), len(program.outputs), len(tables.steps)
    words += min(threads, tables.useful_threads), tables.pointers, tables.counters
    words += [0] * 6 + [tables.arena_bytes, tables.scratch_bytes]
    assert len(words) == _HEADER_WORDS
    rows: Sequence[Iterable[Sequence[int]]] = (
        tables.arguments,
        [(*step[:-1], getattr(functions, step.action)) for step in tables.steps],
        [(0, phase.tasks) for phase in tables.phases],
        [(getattr(functions, f"SK_{x.space.upper()}"), x.position) for x in tables.slots],
        [tables.numbers],
        [[0] * (len(program.constants) + len(program.derived))],
    )
    starts = [writer.add_table(word, each) for word, each in enumerate(rows, _FIRST_TABLE)]
    first_phase, first_constant = starts[2], starts[5]
    for word, constant in enumerate(program.derived, first_constant + len(program.constants)):
        writer.add_constant(word, constant)
    inputs, outputs = writer.add_shapes(program.inputs), writer.add_shapes(program.outputs)

    libraries = {x.symbol: at for at, code in enumerate(tables.kernels) for x in code.phases}
    phases = enumerate(phase.symbol for phase in tables.phases)
    symbols = [(first_phase + 2 * at, libraries[symbol], symbol) for at, symbol in phases]
    code = (*writer.finished(), symbols, program.constants, first_constant)
    return Image(*code, inputs, outputs, tables.turns)


class _ImageWriter:
    """Collects an image's words, and a store for each one that differs between its shapes."""

    def __init__(self, derivation: Derivation) -> None:
        self.words: list[Any] = []
        self._derivation = derivation
        self._stores: list[BindingInstruction] = []

    def add_table(self, word: int, rows: Iterable[Sequence[float]]) -> int:
        """Adds some rows, points `word` at them, and returns where they start."""
        start = len(self.words)
        self.words += (number for row in rows for number in row)
        self._stores.append(BindingInstruction("store_address", False, start, word))
        return start

    def add_constant(self, word: int, constant: DerivedConstant) -> None:
        dtype, numbers = constant
        if dtype.kind != "f":
            self.add_table(word, [numbers])
            return
        operation, in_word = ("store", 1) if dtype.itemsize == 8 else ("store_float", 2)
        start = self.add_table(word, [[0] * ceil_div(len(numbers), in_word)])
        for place, number in enumerate(numbers, start * in_word):
            register = self._derivation.register(number, is_real=True)
            self._stores.append(BindingInstruction(operation, True, register, place))

    def add_shapes(self, infos: Mapping[str, TensorInfo]) -> list[ImageArgument]:
        arguments = []
        for name, info in infos.items():
            arguments.append(
                ImageArgument(name, info.dtype, info.layout, len(self.words), info.ndim)
            )
            self.words += info.shape
        return arguments

    def finished(self) -> tuple[Array, Array]:
        """Returns the words and the instructions. The derivation is used up."""
        for word, number in enumerate(self.words):
            if is_symbolic(number):
                assert isinstance(number, int)
                register = self._derivation.register(number, is_real=False)
                self._stores.append(BindingInstruction("store", False, register, word))
        words = np.array([x.value if type(x) is Symbolic else x for x in self.words], np.int64)
        return words, _encoded(_needed([*self._derivation.close(), *self._stores]))


def _operands(instruction: BindingInstruction) -> tuple[str, ...]:
    """Returns the fields of an instruction that are registers."""
    operation = instruction.operation
    if operation in ("length", "constant", "store_address"):
        return ()
    return ("a",) if operation in _UNARY or operation.startswith("store") else ("a", "b")


def _needed(instructions: Sequence[BindingInstruction]) -> list[BindingInstruction]:
    """Returns the guards and the stores, and the instructions that those depend on."""
    needed = {
        at
        for at, each in enumerate(instructions)
        if each.operation in GUARDS or each.operation.startswith("store")
    }
    for at in reversed(range(len(instructions))):
        if at in needed:
            needed.update(getattr(instructions[at], x) for x in _operands(instructions[at]))
    places = {old: new for new, old in enumerate(sorted(needed))}
    kept: Iterable[Any] = (instructions[at] for at in places)
    return [x._replace(**{f: places[getattr(x, f)] for f in _operands(x)}) for x in kept]


def _encoded(instructions: Sequence[BindingInstruction]) -> Array:
    functions, rows = runtime().functions, []
    for operation, is_real, a, b in instructions:
        if operation == "constant":
            bits = struct.pack("<qd", 0, a) if is_real else struct.pack("<qQ", *divmod(a, 2**64))
            operation, (a, b) = "constant_number", struct.unpack("<qq", bits)
        rows.append((getattr(functions, f"SK_{operation.upper()}"), is_real, a, b))
    return np.array(rows, np.int64)
