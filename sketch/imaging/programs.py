"""Runs a function of tensors on arrays, through the cache of plans."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from sketch.imaging.arrays import row_major
from sketch.ir.graph import Array, DType
from sketch.ir.view import Order, dense_order
from sketch.locks import no_fork

if TYPE_CHECKING:
    from sketch.imaging.planned import Programs

_KEPT_FORMS = 256
# From this size on, an array that is dense in another order of its axes is worth a plan of its own.
_READ_IN_PLACE = 1 << 16


def run(
    function: Callable[..., Sequence[Any]],
    arrays: Sequence[Array],
    counts: Sequence[int] = (),
    settings: tuple[Hashable, ...] = (),
) -> tuple[Array, ...]:
    """Returns the arrays for the tensors of `function(*tensors, *counts, *settings)`.

    The function must be known by its name in any process. `counts` are lengths, as those of the
    arrays are, so other values of them share a plan. `settings` are plain values, which do not.
    """
    orders = [dense_order(x) if x.size >= _READ_IN_PLACE else () for x in arrays]
    arrays = [row_major(x.transpose(its) if its else x) for x, its in zip(arrays, orders)]  # noqa: B905
    forms = tuple([(x.dtype, x.ndim, its) for x, its in zip(arrays, orders)])  # noqa: B905
    lengths = (*itertools.chain(*[each.shape for each in arrays]), *counts)
    results = _programs(function, forms, settings).program_for(lengths)(*arrays)
    return results if type(results) is tuple else (results,)


@functools.lru_cache(_KEPT_FORMS)
def _programs(
    function: Callable[..., Any],
    forms: tuple[tuple[DType, int, Order], ...],
    settings: tuple[Any, ...],
) -> "Programs":
    # Those imports would slow that of the package.
    with no_fork:
        from sketch.imaging.planned import Programs
    return Programs(function, forms, settings)
