"""Gives a compiled workload other numbers, with no new trace, plan or compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sketch.errors import ValidationError
from sketch.ir.graph import Array, DType
from sketch.recording import WorkloadSketch, graph_of
from sketch.tracing.outlines import Outline, same_elements
from sketch.tracing.reuse import Compiled
from sketch.tracing.tape.numbers import as_array, differ

# Probes count up from here. Every type of float holds the next thousand whole numbers exactly.
_FIRST_PROBE = 1025

Recorder = Callable[[Sequence[Any]], WorkloadSketch]


class Rebinding:
    """A workload, with the `constants` that it is passed when its steps take `numbers`."""

    def __init__(self, compiled: Compiled, constants: list[Array], numbers: Sequence[Any]) -> None:
        self.compiled, self.constants, self.numbers = compiled, constants, list(numbers)
        # The places of the numbers that have differed, and how those become constants, if they do.
        self._known: tuple[frozenset[int], _Slots | None] = frozenset(), None

    def constants_for(self, numbers: list[Any], record: Recorder | None) -> list[Array] | None:
        """Returns the constants for other numbers, or None if those need a workload of their own.

        `record(numbers)` gives the sketch. It is called only when a number first differs.
        """
        places, slots = self._known
        pairs = enumerate(zip(numbers, self.numbers, strict=True))
        if not places.issuperset(changed := [n for n, (now, then) in pairs if differ(now, then)]):
            if record is None:
                return None
            places = places.union(changed)
            slots = self._probed(places, record) if self.compiled.passed else None
            self._known = places, slots
        return None if slots is None else slots.filled(self.constants, numbers)

    def _probed(self, places: frozenset[int], record: Recorder) -> _Slots | None:
        """Finds the constants that the numbers become, by recording again with telltale ones."""
        probes, telltales = list(self.numbers), dict[float, int]()
        for place in places:
            if type(number := probes[place]) is tuple or len(telltales) >= _FIRST_PROBE // 2:
                return None
            probe = _FIRST_PROBE + 2 * len(telltales)
            probe += abs(float(number) - probe) < 1
            probes[place], telltales[probe] = type(number)(probe), place
        try:
            usual, probed = (Outline.of(graph_of(record(x)).roots) for x in (self.numbers, probes))
        except ValidationError:
            return None
        if (usual.skeleton, usual.sizes) != (probed.skeleton, probed.sizes):
            return None
        slots = _Slots()
        passed = {_key(usual.constants[n]): slot for slot, n in enumerate(self.compiled.passed)}
        for constant, other in zip(usual.constants, probed.constants, strict=True):
            if same_elements(constant, other):
                slots.taken.update([_key(constant)] if constant.size == 1 else [])
            elif constant.size == 1 and _key(constant) in passed and other.item() in telltales:
                slots.places.setdefault(passed[_key(constant)], []).append(telltales[other.item()])
            else:
                return None
        is_shared = any(passed.get(key) in slots.places for key in slots.taken)
        return None if is_shared else slots


class _Slots:
    def __init__(self) -> None:
        # For each constant that is passed, the places of the numbers that it stands for.
        self.places: dict[int, list[int]] = {}
        # The graph's other numbers.
        self.taken: set[tuple[DType, bytes]] = set()

    def filled(self, constants: list[Array], numbers: Sequence[Any]) -> list[Array] | None:
        """The planner takes equal numbers for one, so the same ones have to be equal as before."""
        constants, taken = list(constants), set(self.taken)
        for slot, (first, *others) in self.places.items():
            dtype, shape = constants[slot].dtype, constants[slot].shape
            constants[slot] = value = as_array(numbers[first], dtype).reshape(shape)
            if (key := _key(value)) in taken or any(
                differ(numbers[n], numbers[first]) for n in others
            ):
                return None
            taken.add(key)
        return constants


def _key(constant: Array) -> tuple[DType, bytes]:
    return constant.dtype, constant.tobytes() if constant.size == 1 else b""
