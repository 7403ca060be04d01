"""A listing of scalar loops, which is being written. It is Python over NumPy's names."""

import keyword
import re
import textwrap
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sketch.ir.graph import Array, DType, Origin, Shape
from sketch.ir.index import Index, Names, bounds, entry, unravel, variable
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Access, Buffer, Number
from sketch.ir.view import Axis, View

_WIDTH, _INDENT = 94, "    "
_LOOP_VARIABLES, _TAPS, _POSITIONS = "ijklmn", "uvwcdefg", "pqrstyzh"
# So many elements of a table are shown.
_SHOWN_ELEMENTS = 16
_LONGEST_NAME = 40

# How tightly each of Python's operators binds.
CHOICE, _COMPARISON, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = 0, 1, 6, 7, 8, 9, 10
_BINARY = {
    "add": ("+", _SUM), "subtract": ("-", _SUM), "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT), "floor_divide": ("//", _PRODUCT), "remainder": ("%", _PRODUCT),
    "power": ("**", _POWER), "short_power": ("**", _POWER),
    "equal": ("==", _COMPARISON), "not_equal": ("!=", _COMPARISON), "less": ("<", _COMPARISON),
    "less_equal": ("<=", _COMPARISON), "greater": (">", _COMPARISON),
    "greater_equal": (">=", _COMPARISON),
    "bitwise_or": ("|", 2), "bitwise_xor": ("^", 3), "bitwise_and": ("&", 4),
    "left_shift": ("<<", 5), "right_shift": (">>", 5),
}  # fmt: skip

# What each name means that is neither Python's nor NumPy's.
_LEGEND = {
    "symmetric": "symmetric(p, n) is the index of position p, for the border d c b a | a b c d",
    "reflect": "reflect(p, n) is the index of position p, for the border d c b | a b c d",
    "saturate": "saturate(x, type) truncates x and clamps it to the integer type; NaN gives 0",
    "within": "within(p, n) is index p counted from the front; one out of range fails the call",
    "check": "check(holds, value) fails the call unless it holds",
    "affine": "affine(row, i, j) is row[-1] + i * row[0] + j * row[1]",
    "scaled": "scaled(row, i) is min((i + row[0]) * row[1] + row[2], row[3])",
    "spline_taps": "spline_taps yields each input near a position (None outside) and its weight",
    "round_half_away": "round_half_away rounds to nearest, with halves going away from zero",
    "resize_taps": "resize_taps yields each input around a position, and its weight",
    "number_sets": "number_sets numbers the connected sets of true elements from 1, row by row",
    "reached": "reached marks the seeds, and each passable element with a neighbour that it marks",
    "squared_distances": "squared_distances are those to the nearest false element, or inf",
    "nearest_false": "nearest_false gives the row-major place of the nearest false element, or -1",
    "erf": "erf is the error function",
    "sigmoid": "sigmoid(x) is 1 / (1 + exp(-x))",
    "float16_from_key": "a key is an int16 that orders as the float16 does",
}
_RESERVED = frozenset(
    [*keyword.kwlist, *SCALARS, *_LEGEND, *_LOOP_VARIABLES, *(f"i{n}" for n in range(6, 32)),
     "clip", "max", "mean", "min", "ndindex", "prod", "range", "sorted", "sum", "inf", "nan",
     "empty", "full", "len"]
)  # fmt: skip


class Text(NamedTuple):
    """A Python expression, and how tightly its outermost operator binds."""

    code: str
    binding: int = _ATOM

    def beside(self, binding: int) -> str:
        """Returns the code, in parentheses if it binds less tightly than `binding`."""
        return self.code if self.binding >= binding else f"({self.code})"


# It gives a value at any position.
Reader = Callable[[Sequence[Index]], Text]


def applied(function: str, operands: Sequence[Text], dtype: DType, source: DType) -> Text:
    """Returns a scalar function of `operands`. `source` is the type of the last of them."""
    first, listed = operands[0], ", ".join(each.code for each in operands)
    if function in _BINARY:
        sign, binding = _BINARY[function]
        left = first.beside(binding + (binding in (_COMPARISON, _POWER)))
        return Text(f"{left} {sign} {operands[1].beside(binding + 1)}", binding)
    match function:
        case "negative" | "invert":
            return Text(f"{'-' if function == 'negative' else '~'}{first.beside(_POWER)}", _UNARY)
        case "cast" if source.kind == "f" and dtype.kind in "iu":
            return Text(f"saturate({listed}, {dtype})")
        case "cast" | "wrapping_cast":
            return Text(f"{dtype}({listed})")
        case "reinterpret":
            return Text(f"{first.beside(_ATOM)}.view({dtype})")
        case "copy":
            return first
    return Text(f"{function}({listed})")


def number_text(value: np.generic) -> Text:
    code = str(value).removesuffix(".0")
    # As an integer, -0 would lose its sign.
    return Text("-0.0" if code == "-0" else code, _UNARY if code[0] == "-" else _ATOM)


def index_text(index: Index) -> str:
    return str(index).replace(" / ", " // ")


def tensor_text(shape: Shape, dtype: DType) -> str:
    return f"{dtype.name}[{', '.join(map(str, shape))}]"


def name_after(origin: Origin, otherwise: str) -> str:
    """Returns an identifier for a value that an op computes."""
    return re.sub(r"\W", "_", origin.name.lower()) or otherwise


class ArrayNames:
    """Gives each array of a program one name: the user's own, made an identifier."""

    def __init__(self, inputs: Iterable[str] = (), outputs: Iterable[str] = ()) -> None:
        self._names = Names()
        self._known: dict[Hashable, str] = {}
        for space, names in ("input", inputs), ("output", outputs):
            for index, name in enumerate(names):
                plain = re.sub(r"\W+", "_", name[:_LONGEST_NAME], flags=re.ASCII).strip("_")
                if plain.isidentifier():
                    self._add((space, index), plain)

    def of(self, buffer: Buffer, stem: str = "") -> str:
        """Returns a buffer's name. The first call for an intermediate makes it of `stem`."""
        if buffer.space in ("input", "output"):
            return self._add((buffer.space, buffer.index), f"{buffer.space}{buffer.index}")
        return self._add(buffer, stem or ("constant" if buffer.space == "constant" else "stored"))

    def _add(self, key: Hashable, stem: str) -> str:
        if key not in self._known:
            self._known[key] = self._names.of(f"{stem}_" if stem in _RESERVED else stem, key)
        return self._known[key]


class Listing:
    """The lines so far, with the names and the tables that they use."""

    def __init__(self, arrays: ArrayNames, accesses: Iterable[Access] = ()) -> None:
        """No other value gets the name of an array of `accesses`."""
        self.arrays, self._lines = arrays, list[str]()
        self.tables: dict[str, Array] = {}
        self.notes: dict[str, None] = {}
        self._names = Names()
        for name in _RESERVED.union(arrays.of(access.buffer) for access in accesses):
            self._names.of(name, name)
        self._taps, self._positions = (
            [self.name(letter) for letter in letters] for letters in (_TAPS, _POSITIONS)
        )

    @property
    def lines(self) -> list[str]:
        """The code, after comments on the tables and the unusual functions that it uses."""
        code = "\n".join(self._lines)
        notes = [note for name, note in _LEGEND.items() if re.search(rf"\b{name}\(", code)]
        notes += self.notes
        notes += [f"{name} = {_table_text(table)}" for name, table in self.tables.items()]
        wrapper = textwrap.TextWrapper(_WIDTH, initial_indent="# ", subsequent_indent="#     ")
        return [*(line for note in notes for line in wrapper.wrap(note)), *self._lines]

    def name(self, stem: str) -> str:
        """Returns a new name."""
        return self._names.of(f"{stem}_value" if stem in _RESERVED else stem, object())

    def table(self, stem: str, values: Array) -> str:
        """Returns the name of a table of constants."""
        same = (name for name, table in self.tables.items() if np.array_equal(table, values))
        name = next(same, None) or self.name(stem)
        self.tables[name] = values
        return name

    def tap(self, number: int, length: int) -> Index:
        """Returns the variable of an inner loop, which counts to `length`."""
        return variable(_numbered(self._taps, number), 0, length - 1)

    def position(self, number: int, length: int) -> Index:
        """Returns the variable for a place along an axis that an inner loop reaches."""
        return variable(_numbered(self._positions, number), 0, max(1, length - 1))

    def add(self, depth: int, start: str, value: Text | None = None) -> None:
        """Adds a line. One that ends in a long `value` goes on over further lines."""
        line = _INDENT * depth + start
        if value is None or len(line + value.code) <= _WIDTH:
            self._lines.append(line + (value.code if value else ""))
        else:
            self._lines += _wrapped(line + value.beside(_ATOM), len(line), _INDENT * (depth + 1))

    def open_loops(self, shape: Shape) -> tuple[list[Index], int]:
        """Adds the loops over a shape. Returns its coordinates, and the depth of their body."""
        at = coordinates(shape)
        moving = [(str(x), str(n)) for x, n in zip(at, shape, strict=True) if n != 1]
        if moving:
            names, lengths = map(", ".join, zip(*moving, strict=True))
            self.add(0, f"for {names} in {'ndindex' if len(moving) > 1 else 'range'}({lengths}):")
        return at, int(bool(moving))

    def open_function(self, stem: str, shape: Shape) -> tuple[str, list[Index]]:
        """Adds the head of a function of a position. Returns its name and its coordinates."""
        name, at = self.name(stem), coordinates(shape)
        self.add(0, f"def {call(name, shape, at).code}:")
        return name, at

    def number(self, number: Number) -> Text:
        if number.passed:
            name = self.arrays.of(number.passed)
            self.notes[f"{name} holds a number that may differ from one run to the next"] = None
            return Text(f"{name}.flat[0]")
        return number_text(number.value)

    def offset(self, view: View, at: Sequence[Index]) -> Index:
        """Returns how many elements into its buffer a position of `view` lies."""
        pairs = zip(view.axes, self._through_tables(view.axes, at), strict=True)
        return sum((index * axis.stride for axis, index in pairs), view.offset)

    def element(self, access: Access, at: Sequence[Index], more: Sequence[Axis] = ()) -> Text:
        """Returns the element of an array at a position. `at` goes on along the axes `more`."""
        buffer, view = access.buffer, View((*access.view.axes, *more), access.view.offset)
        name = self.arrays.of(buffer)
        if buffer.value is not None and buffer.size <= _SHOWN_ELEMENTS:
            self.tables[name] = buffer.array
        if access.dtype != buffer.dtype:
            name += f".view({access.dtype})"
        shape = (buffer.size,) if buffer.shape is None else buffer.shape
        order = buffer.order or tuple(range(len(shape)))
        lengths = [shape[axis] for axis in order]
        indices = _split(view, self._through_tables(view.axes, at), lengths)
        if indices is None and list(order) == sorted(order):
            return Text(f"{name}.flat[{index_text(self.offset(view, at))}]")
        if indices is None:
            indices = unravel(variable(f"({index_text(self.offset(view, at))})"), lengths)
        listed = ", ".join(index_text(indices[order.index(axis)]) for axis in range(len(shape)))
        return Text(f"{name}[{listed or '()'}]")

    def _through_tables(self, axes: Sequence[Axis], at: Sequence[Index]) -> list[Index]:
        return [
            entry(self.table("indices", np.array(axis.table)), index) if axis.table else index
            for axis, index in zip(axes, at, strict=True)
        ]


def coordinates(shape: Shape) -> list[Index]:
    """Returns a variable for each axis, or 0 where it has one element."""
    numbers = np.cumsum([length != 1 for length in shape]) - 1
    pairs = zip(numbers.tolist(), shape, strict=True)
    return [variable(_numbered(_LOOP_VARIABLES, number), 0, n - 1) for number, n in pairs]


def call(name: str, shape: Shape, at: Sequence[Index]) -> Text:
    """Returns the call of a function that `Listing.open_function` has defined."""
    arguments = (index_text(index) for index, n in zip(at, shape, strict=True) if n != 1)
    return Text(f"{name}({', '.join(arguments)})")


def is_inside(index: Index, first: int, end: int) -> bool:
    low, high = bounds(index)
    return first <= low and high < end


def _numbered(names: Sequence[str], number: int) -> str:
    return names[number] if number < len(names) else f"{names[0]}{number}"


def _split(view: View, at: Sequence[Index], lengths: Sequence[int]) -> list[Index] | None:
    """Returns a position of `view` as an index into each axis of a row-major box of `lengths`.

    It returns None if a move along the view can carry from one axis of the box into another.
    """
    strides, start, indices = [axis.stride for axis in view.axes], view.offset, list[Index]()
    ends = [(min(x.table), max(x.table)) if x.table else (0, x.length - 1) for x in view.axes]
    for pitch in (axis.stride for axis in View.dense(tuple(lengths)).axes):
        if not pitch:
            indices.append(0)
            continue
        steps = [abs(stride) // pitch * (1 if stride > 0 else -1) for stride in strides]
        strides = [stride - step * pitch for stride, step in zip(strides, steps, strict=True)]
        moves = [
            sorted((low * by, high * by)) for (low, high), by in zip(ends, strides, strict=True)
        ]
        first, last = ((start + sum(move[end] for move in moves)) // pitch for end in (0, 1))
        if first != last:
            return None
        start -= first * pitch
        indices.append(sum((index * step for index, step in zip(at, steps, strict=True)), first))
    return indices


def _table_text(table: Array) -> str:
    if table.size > _SHOWN_ELEMENTS:
        first = ", ".join(map(_short, table.flat[:4]))
        return f"{tensor_text(table.shape, table.dtype)}, starting {first}"
    is_rounded = table.dtype.kind == "f" and any(float(_short(x)) != x for x in table.flat)
    return "about " * is_rounded + _short(table)


def _short(value: Array) -> str:
    if value.ndim:
        return f"[{', '.join(map(_short, value))}]"
    return f"{value:.3g}" if value.dtype.kind == "f" else str(int(value))


def _wrapped(line: str, first: int, indent: str) -> list[str]:
    """Breaks a line from `first` on, at its outermost spaces in brackets, and best at a `for`."""
    depths = np.cumsum([(each in "([") - (each in ")]") for each in line])
    lines, start, lead = [], 0, ""
    while len(line) - start > (room := _WIDTH - len(lead)):
        places = range(max(first, start + 1), len(line))
        spaces = [at for at in places if line[at] == " " and depths[at] > 0]
        fitting = [at for at in spaces if start + room // 4 < at <= start + room] or spaces[:1]
        if not fitting:
            break
        rank = {" for ": 0, " + ": 1, " - ": 1, " if ": 1, " else ": 1, " * ": 2}
        end = min(
            reversed(fitting),
            key=lambda at: (
                depths[at],
                min(n if line.startswith(x, at) else 3 for x, n in rank.items()),
            ),
        )
        lines.append(lead + line[start:end])
        start, lead = end + 1, indent
    return [*lines, lead + line[start:]]
