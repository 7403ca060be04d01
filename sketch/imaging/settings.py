"""Remembers what serves each setting of a filter, and decides when a planned kernel pays.

A *setting* is all of a call but the lengths, strides and elements of its arrays. The general kernel
and the planned ones give the same bits, so the choice between them may follow from earlier calls.
"""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from sketch.imaging.arrays import row_major
from sketch.ir.graph import Array, Shape
from sketch.ir.view import Order, dense_order, inverse

if TYPE_CHECKING:
    from sketch.imaging.general import GeneralFilter
    from sketch.imaging.planned import OtherShapes
    from sketch.native.executable import BoundProgram

Program = Callable[..., Any]

_KEPT_SETTINGS = 256
_KEPT_LAYOUTS = 64
# The general kernel loses about a second to a planned one for so much of its work.
_WORK_PER_SECOND = 10**11
# Compiling a planned kernel and planning one more class, as the work that would lose as much.
_COMPILING, _PLANNING = int(0.3 * _WORK_PER_SECOND), int(0.015 * _WORK_PER_SECOND)
# Binding a shape takes time, so arrays of fewer elements count only while their shape repeats.
_SMALL = 2**16
# A setting that comes a third time on so many elements is likely to go on, and gets its kernel.
_LARGE = 2**18


class Orders(NamedTuple):
    """The order of the axes in which a program takes each array, or () for row-major."""

    input: Order
    mask: Order
    result: Order

    def run(self, program: Program, x: Array, mask: Array | None, place: Array | None) -> Any:
        """Returns the result of the program, which is `place` if there is one."""
        inputs = [row_major(x.transpose(self.input) if self.input else x)]
        if mask is not None:
            inputs.append(row_major(mask.transpose(self.mask) if self.mask else mask))
        if place is not None:
            program(*inputs, out=place.transpose(self.result) if self.result else place)
            return place
        result = program(*inputs)
        return result.transpose(inverse(self.result)) if self.result else result


_ROW_MAJOR = Orders((), (), ())


class FilterSetting:
    """What is known of one setting. Threads share it unlocked, since a lost update is harmless."""

    __slots__ = "_credit", "_last_shape", "_others", "_planned", "general", "is_lowered"

    def __init__(self) -> None:
        # Whether `general` is settled. It stays None if only planned kernels can serve.
        self.is_lowered = False
        self.general: GeneralFilter | None = None
        # The work that the general kernel may still do before a planned one pays.
        self._credit = _COMPILING
        self._last_shape: Shape = ()
        self._others: OtherShapes | None = None
        # The references are weak, so that the cache of workloads alone bounds their memory.
        self._planned: dict[Hashable, tuple[weakref.ref[Program], Orders]] = {}

    def run(self, x: Array, mask: Array | None, place: Array | None) -> Any:
        """Returns the result, or None if the call has to be checked and planned."""
        shape = x.shape
        if mask is not None and mask.shape != shape:
            return None
        if place is not None and (place.shape != shape or not place.flags.writeable):
            return None
        planned = self._planned and self._planned.get(_layout(x, mask, place))
        if planned and (program := planned[0]()) is not None:
            return planned[1].run(program, x, mask, place)
        is_worth_binding = self._others and (
            x.size >= _SMALL or shape == self._last_shape or not self.general
        )
        if is_worth_binding and (result := self._run_bound(x, mask, place)) is not None:
            return result
        if self.general is None:
            return None
        counts, self._last_shape = x.size >= _SMALL or shape == self._last_shape, shape
        done = self.general.run(x, mask, place, self._credit if counts else _COMPILING)
        if done is None:
            return None if is_worth_binding else self._run_bound(x, mask, place)
        if counts:
            self._credit -= done[1] if x.size < _LARGE else max(done[1], _COMPILING // 2)
        return done[0]

    def _run_bound(self, x: Array, mask: Array | None, place: Array | None) -> Any:
        """Returns the result for a new shape whose class is planned, and otherwise None."""
        if self._others is None or dense_order(x):
            return None
        if (mask is not None and dense_order(mask)) or (place is not None and dense_order(place)):
            return None
        lengths = x.shape if mask is None else x.shape * 2
        if not (program := self._others.program_for(lengths)):
            return None
        self._remember(program, _ROW_MAJOR, _layout(x, mask, place))
        return _ROW_MAJOR.run(program, x, mask, place)

    def _remember(self, program: Program, orders: Orders, layout: Hashable) -> None:
        if len(self._planned) >= _KEPT_LAYOUTS:
            self._planned.clear()
        self._planned[layout] = weakref.ref(program), orders

    def note_plan(
        self,
        program: "BoundProgram",
        orders: Orders,
        x: Array,
        mask: Array | None,
        place: Array | None,
    ) -> None:
        """Has later calls on arrays that lie as these do go straight to the program."""
        from sketch.imaging.planned import OtherShapes

        self._remember(program, orders, _layout(x, mask, place))
        if orders == _ROW_MAJOR:
            self._others = OtherShapes(program)
        if x.size:
            # The kernel is compiled now, and serves other shapes too.
            self._credit = _PLANNING


@functools.lru_cache(_KEPT_SETTINGS)
def setting_of(key: Hashable) -> FilterSetting:
    """Returns the setting for a key from `key_of`. A new one knows nothing, and runs nothing."""
    return FilterSetting()


def _layout(x: Array, mask: Array | None, place: Array | None) -> Hashable:
    return x.shape, x.strides, mask is None or mask.strides, place is None or place.strides
