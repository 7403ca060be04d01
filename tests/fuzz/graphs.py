"""A random graph under construction, recorded in a sketch and evaluated in NumPy side by side."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import sketch as sk
from tests.reference import cast

TYPES = ["float16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32",
         "int64", "uint64", "bool"]  # fmt: skip


@dataclass
class Step:
    """One op. Its functions take the operands, as tensors or as arrays, in order."""

    text: str
    operands: list
    record: Callable
    # The right answer, before rounding to the output type if there is a tolerance.
    expect: Callable
    # How far from that the op may be. None demands NumPy's bits.
    tolerance: Callable | None = None
    # carry(arrays, slacks) bounds how far the result moves if each operand moves by its slack.
    carry: Callable | None = None
    # Whether fusion may change the result within the tolerance, given equal operands.
    reorders: bool = False
    signs_zero: bool = True
    # The output type, where `expect` does not give it.
    dtype: object = None


@dataclass(eq=False)
class Entry:
    name: str
    tensor: sk.Tensor
    # What NumPy gives, near enough for choosing the next op.
    array: np.ndarray
    text: str
    step: Step | None = None
    is_input: bool = False


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.entries = []
        self.outputs = []
        self.sketch = sk.WorkloadSketch()
        self.has_extremes = self.chance(0.2)
        # The chance that a float leaf has a NaN or infinity: so few that most sums stay finite.
        self.non_finite_chance = 0
        # The size and attributes of the latest pool, by its number of spatial axes.
        self.last_window = {}

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def data(self, shape, dtype, extremes):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.numbers.random(shape) < 0.5)
        if dtype.kind == "f":
            array = np.asarray(self.numbers.standard_normal(shape) * self.pick(1, 1, 4), dtype)
            limits = np.finfo(dtype)
            special = [np.nan, np.inf, -np.inf, 0, -0.0, limits.max, limits.smallest_subnormal, 2.5]
        else:
            limits = np.iinfo(dtype)
            low, high = self.pick((limits.min, limits.max), (max(limits.min, -9), 9))
            array = np.asarray(self.numbers.integers(low, high, shape, dtype, endpoint=True))
            special = [limits.min, limits.max, 0, 1, max(limits.min, -1)]
        for value in special if extremes and array.size else ():
            array.flat[self.numbers.integers(array.size, size=1 + array.size // 500)] = value
        return array

    def leaf(self, shape, dtype, layout=None, constant=False, tame=False):
        array = self.data(tuple(shape), dtype, self.has_extremes and not tame)
        chance = self.non_finite_chance * (0.3 if tame else 1)
        if chance and array.dtype.kind == "f" and array.size and self.chance(chance):
            for _ in range(self.pick(1, 1, 2, 5)):
                # The ends are where a vector's spare lanes and the padding lie.
                index = tuple(self.pick(0, -1, self.random.randrange(n)) for n in array.shape)
                array[index] = self.pick(np.nan, np.inf, -np.inf)
        name = f"t{len(self.entries)}"
        if constant:
            tensor = self.sketch.constant(array).with_layout(layout)
        else:
            tensor = self.sketch.input(array.shape, dtype, layout, name)
        text = f"{'constant' if constant else 'input'}()"
        self.entries.append(Entry(name, tensor, array, text, is_input=not constant))
        return self.entries[-1]

    def add(self, step):
        """The new entry, or None if NumPy refuses the op. The sketch must then refuse it too."""
        tensors = [each.tensor for each in step.operands]
        text = step.text.format(*(each.name for each in step.operands))
        try:
            with np.errstate(all="ignore"):
                array = np.asarray(step.expect(*(each.array for each in step.operands)))
        except (TypeError, ValueError, OverflowError, IndexError) as error:
            try:
                step.record(*tensors)
            except sk.ValidationError:
                return None
            raise AssertionError(f"{self}\n{text} is accepted, but NumPy says {error!r}") from None
        if array.size > max(300_000, 2 * self.entries[0].array.size):
            return None
        array = array if step.dtype is None else cast(array, step.dtype)
        tensor = step.record(*tensors)
        self.entries.append(Entry(f"t{len(self.entries)}", tensor, array, text, step))
        assert (tensor.shape, tensor.dtype) == (array.shape, array.dtype), (
            f"{self}\nNumPy gives {array.shape} {array.dtype}"
        )
        return self.entries[-1]

    def replay(self, outputs):
        """A fresh sketch of the graph with these outputs."""
        sketch, tensors = sk.WorkloadSketch(), {}
        for entry in self.entries:
            array, layout = entry.array, entry.tensor.layout
            if entry.step:
                tensors[entry] = entry.step.record(*(tensors[each] for each in entry.step.operands))
            elif entry.is_input:
                tensors[entry] = sketch.input(array.shape, array.dtype, layout, entry.name)
            else:
                tensors[entry] = sketch.constant(array).with_layout(layout)
        for entry in outputs:
            sketch.output(tensors[entry], entry.name)
        return sketch

    def __str__(self):
        lines = [f"{each.name} = {each.text}  # {each.tensor.info}" for each in self.entries]
        return "\n".join([*lines, f"outputs: {', '.join(each.name for each in self.outputs)}"])


def call_text(name, *arguments, **attributes):
    parts = [*map(str, arguments), *(f"{key}={value!r}" for key, value in attributes.items())]
    return f"{name}({', '.join(parts)})"


def magnitude(x):
    """abs(x) in float64, with 0 for what is not finite: those results must match exactly."""
    return np.nan_to_num(np.abs(np.asarray(x, np.float64)), posinf=0)


def computing_limits(dtype):
    return np.finfo(np.float64 if dtype == np.float64 else np.float32)


def sum_tolerance(magnitudes, dtype, relative=1e-5):
    """The promise for sums, tightened for float64. A sum that may overflow can be anything."""
    limits = computing_limits(dtype)
    relative *= 1e-7 if dtype == np.float64 else 1
    return np.where(magnitudes < limits.max / 2, magnitudes * relative + limits.tiny, np.inf)
