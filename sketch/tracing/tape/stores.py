"""Weighs a step that stores or counts at computed places, at which NumPy may be quicker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.ops.application import Application
from sketch.tracing.tape import costs
from sketch.tracing.tape.calls import name_of


def work_of(function: Any, applied: Sequence[Application]) -> int:
    """Returns about how many elements NumPy passes over for a step, or 0 if it has no stores."""
    if (facts := _facts_of(applied)) is None:
        return 0
    passes = costs.DIRECT_PASSES if facts["is_direct"] else costs.STORE_PASSES
    stores: int = facts["stores"]
    return stores * (costs.HISTOGRAM_PASSES if function is np.histogram else passes)


def objection(function: Any, applied: Sequence[Application]) -> str:
    """Returns why NumPy is quicker at the step that has these ops, or nothing if it is not."""
    if (facts := _facts_of(applied)) is None:
        return ""
    if costs.is_sparse(work_of(function, applied), facts["places"]):
        return f"{name_of(function)}: few values go into a large array"
    operands: dict[str, Any] = {each.name: each.operands for each in applied}
    if function is np.histogram and "searchsorted" in operands and operands["tally"][1] is None:
        inner_edges, elements = operands["searchsorted"]
        if costs.is_long_search(inner_edges.node.size + 2, elements.node.size):
            return "numpy.histogram: its many edges are not known to be even"
    return ""


def _facts_of(applied: Sequence[Application]) -> Any:
    """Returns the facts of the first op that scatters, or None."""
    return next((each.facts for each in applied if "stores" in each.facts), None)
