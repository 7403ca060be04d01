"""Compiles, loads and calls the general kernel, which filters an array of any shape unplanned."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from sketch.cpu.general.operations import (
    MAIN_FAMILY,
    OPERATION_COUNT,
    Family,
    number_of,
    operations_of,
    source_of,
)
from sketch.cpu.general.steps import FilterTable
from sketch.cpu.general.tables import table_of
from sketch.cpu.machine import Target
from sketch.cpu.program import KernelCode
from sketch.imaging.arrays import row_major
from sketch.ir.graph import Array, Input, Node
from sketch.ir.view import dense_order
from sketch.locks import ForkSafeLock, no_fork
from sketch.native.executable import kernel_unit
from sketch.native.host import resolve_target
from sketch.native.loading import Library, ffi, load
from sketch.ops.application import apply
from sketch.ops.base import Op
from sketch.ops.builder import Value
from sketch.tensor_info import TensorInfo, plainest

# The type of `run_filter` in general.c.
_RUN_FILTER = "int64_t(*)(char *, void **, int64_t *, char *, char *, char *, int64_t)"
_pointer_to, _NULL = ffi.from_buffer, ffi.NULL


class _LoadedOperations:
    """The families that are loaded for one target. There are few, so they stay for good."""

    def __init__(self, target: Target) -> None:
        self._target, self._lock = target, ForkSafeLock()
        self._libraries: dict[Family, Library] = {}
        with no_fork:
            # Each operation's function, by its number.
            self.functions = ffi.new("void *[]", OPERATION_COUNT)
        self.run_filter: Any = None

    def require(self, families: Collection[Family]) -> None:
        """Loads those of the families that are not loaded yet."""
        if all(family in self._libraries for family in families):
            return
        with self._lock:
            missing = [family for family in families if family not in self._libraries]
            codes = [KernelCode("general", source_of(each, self._target), ()) for each in missing]
            libraries = load([kernel_unit(code, self._target) for code in codes])
            with no_fork:
                for family, library in zip(missing, libraries, strict=True):
                    for each in operations_of(family):
                        self.functions[number_of(each)] = library.task(each.symbol)
                    if family == MAIN_FAMILY:
                        self.run_filter = ffi.cast(_RUN_FILTER, library.task("run_filter"))
                    self._libraries[family] = library


_by_target: dict[str | None, _LoadedOperations] = {}


def _operations_for(target: str | None) -> _LoadedOperations:
    # Of two threads that get here at once, both must end up with the same one.
    return _by_target.get(target) or _by_target.setdefault(
        target, _LoadedOperations(resolve_target(target))
    )


class GeneralFilter:
    """One filter with its settings, for arrays of one type and rank. It compiles when first run."""

    def __init__(self, table: FilterTable, target: str | None) -> None:
        self._table, self._target = table, target
        self._loaded: _LoadedOperations | None = None

    def run(
        self, x: Array, mask: Array | None, place: Array | None, most_work: int
    ) -> tuple[Array, int] | None:
        """Returns the result and the work that it took, or None if it leaves the call alone.

        Work is counted in the bytes that the kernel's steps write. The arrays have one shape, and
        `place`, if any, is writable and receives the result.
        """
        table, loaded = self._table, self._loaded
        if not 0 < x.size <= table.most_elements:
            return None
        if loaded is None:
            loaded = _operations_for(self._target)
            loaded.require(table.families)
            self._loaded = loaded
        flags, source, shape = x.flags, x, x.shape
        if not (flags.c_contiguous and x.dtype.isnative):
            source = row_major(x)
            # The result of an array that is dense in another order has that order too.
            if place is None and (flags.f_contiguous or x.ndim > 2) and dense_order(x):
                place = np.empty_like(x, table.dtype)
        if place is not None and place.flags.c_contiguous and place.dtype == table.dtype:
            result = place
        else:
            result = np.empty(shape, table.dtype)
        work = loaded.run_filter(
            table.packed,
            loaded.functions,
            shape,
            _pointer_to(source),
            _NULL if mask is None else _pointer_to(row_major(mask)),
            _pointer_to(result),
            most_work,
        )
        if work < 0:
            return None
        if place is None or place is result:
            return result, work
        place[...] = result
        return place, work


def general_filter(
    op: Op, arrays: Mapping[str, Array], settings: Mapping[str, Any], target: str | None = None
) -> GeneralFilter | None:
    """Returns the filter for calls like this one, or None if only a planned kernel can serve.

    It raises a ValidationError for a bad argument.
    """
    infos = {name: TensorInfo(x.shape, plainest(x.dtype)) for name, x in arrays.items()}
    inputs = {
        id(info): Node(Input(index), (), info.shape, info.dtype)
        for index, info in enumerate(infos.values())
    }
    given = {**infos, **settings}
    result = apply(op, (), given, value_of=lambda info: Value(inputs[id(info)]), serial=0).result
    table = table_of(list(inputs.values()), result.node)
    return table and GeneralFilter(table, target)
