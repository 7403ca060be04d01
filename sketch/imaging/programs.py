"""Runs a function of tensors on arrays, through the cache of plans."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from sketch.imaging.arrays import row_major
from sketch.ir.graph import Array, DType
from sketch.locks import no_fork

if TYPE_CHECKING:
    from sketch.imaging.planned import Programs

_KEPT_FORMS = 256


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
    arrays = [row_major(each) for each in arrays]
    forms = tuple([(each.dtype, each.ndim) for each in arrays])
    lengths = (*itertools.chain(*[each.shape for each in arrays]), *counts)
    results = _programs(function, forms, settings).program_for(lengths)(*arrays)
    return results if type(results) is tuple else (results,)


@functools.lru_cache(_KEPT_FORMS)
def _programs(
    function: Callable[..., Any], forms: tuple[tuple[DType, int], ...], settings: tuple[Any, ...]
) -> "Programs":
    # Those imports would slow that of the package.
    with no_fork:
        from sketch.imaging.planned import Programs
    return Programs(function, forms, settings)
