"""Runs one filter on arrays, through the general kernel or a program that is planned for them."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from sketch.errors import FilterError, ValidationError
from sketch.imaging.arrays import as_array, as_place, order_of
from sketch.imaging.keys import key_of
from sketch.imaging.settings import FilterSetting, Orders, setting_of
from sketch.ir.graph import Array
from sketch.locks import no_fork
from sketch.ops.base import Op
from sketch.tensor_info import plainest

if TYPE_CHECKING:
    from sketch.native.executable import BoundProgram


def run(op: Op, given: dict[str, Any], output: Any, setting: FilterSetting | None = None) -> Any:
    """Checks a call and runs it. `given` are its arguments by name, and `output` is to be filled.

    `setting` is the call's own, if the caller has found it and seen that it could not run this.
    """
    settings = dict(given)
    names = ["input", *["mask"] * (settings.get("mask") is not None)]
    try:
        arrays = {name: as_array(name, settings.pop(name)) for name in names}
        place = None if output is None else as_place(output, arrays["input"].shape)
    except ValidationError as error:
        raise FilterError(f"{op.name}: {error}") from None
    x, mask = arrays["input"], arrays.get("mask")
    if place is not None:
        settings["output"] = plainest(place.dtype)
    is_untried = setting is None or not setting.is_lowered
    if setting is None:
        key, _ = key_of([op], (arrays | settings).items())
        setting = None if key is None else setting_of(key)
    result = None
    if setting is not None and is_untried:
        # An empty array's graph has no filter in it, and so says nothing of other shapes.
        if x.size and not setting.is_lowered:
            _lower(setting, op, arrays, settings)
        result = setting.run(x, mask, place)
    if result is None:
        program, orders = _planned(op, arrays, place, settings)
        result = orders.run(program, x, mask, place)
        if setting is not None:
            setting.note_plan(program, orders, x, mask, place)
    return result if output is None else output


def _lower(
    setting: FilterSetting, op: Op, arrays: dict[str, Array], settings: dict[str, Any]
) -> None:
    """Gives a setting its general filter, if it can have one."""
    # A bad argument is left for planning to report, so that each error has one wording.
    with contextlib.suppress(ValidationError):
        setting.general = _general().general_filter(op, arrays, settings)
        setting.is_lowered = True


@functools.cache
def _general() -> Any:
    """Returns the module of the general kernel, whose imports would slow that of the package."""
    with no_fork:
        import sketch.imaging.general as general
    return general


def _planned(
    op: Op, arrays: dict[str, Array], place: Array | None, settings: dict[str, Any]
) -> tuple["BoundProgram", Orders]:
    """Returns the program for a call, and the orders in which that takes the arrays."""
    with no_fork:
        from sketch.imaging.planned import program_for

    orders = {name: order_of(array) for name, array in arrays.items()}
    order = orders["input"] if place is None else order_of(place)
    all_orders = orders["input"], orders.get("mask", ()), order
    plain = Orders(*(() if x == tuple(sorted(x)) else x for x in all_orders))
    return program_for(op, arrays, orders, order, settings), plain
