"""Weighs a step that stores or counts at computed places, or selects ranks."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sketch.ir.graph import Sort
from sketch.numpy_api.ordering import SELECTING
from sketch.ops.application import Application
from sketch.tracing.tape import costs
from sketch.tracing.tape.calls import name_of
from sketch.tracing.tape.lazy import LazyArray


def work_of(function: Any, applied: Sequence[Application]) -> int:
    """Returns about how many elements NumPy passes over for a step, or 0 if it has no stores."""
    if (facts := _facts_of(applied)) is None:
        return 0
    passes = costs.DIRECT_PASSES if facts["is_direct"] else costs.STORE_PASSES
    stores: int = facts["stores"]
    return stores * (costs.HISTOGRAM_PASSES if function is np.histogram else passes)


def known_objection(
    function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] | None
) -> str:
    """Returns the `objection` to a call if that shows at a glance, which saves validating it."""
    x = arguments[0] if arguments else None
    if function in SELECTING and type(x) is LazyArray and "axis" not in (keywords or ()):
        shape, has_axis = (
            x._elements.form.shape,
            len(arguments) > 2 - ("median" in function.__name__),
        )
        is_long = not has_axis and (shape is None or math.prod(shape) > Sort.LONGEST)
        return takes_real_arrays(function) if is_long else ""
    return takes_real_arrays(function) if function is np.histogram else ""


def takes_real_arrays(function: Any) -> str:
    return f"{name_of(function)}: its kernel takes real arrays"


def objection(function: Any, applied: Sequence[Application]) -> str:
    """Returns why the step that has these ops is better taken at a break, or else nothing."""
    if function is np.histogram or any(each.name.startswith("select_") for each in applied):
        # Recorded, it would be planned anew for each range, quantile or length.
        return takes_real_arrays(function)
    facts = _facts_of(applied)
    if facts is not None and costs.is_sparse(work_of(function, applied), facts["places"]):
        return f"{name_of(function)}: few values go into a large array"
    return ""


def _facts_of(applied: Sequence[Application]) -> Any:
    """Returns the facts of the first op that scatters, or None."""
    return next((each.facts for each in applied if "stores" in each.facts), None)
