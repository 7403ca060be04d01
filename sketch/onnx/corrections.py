"""ONNX's reference implementation, less the ops in which it departs from the specification."""

import itertools
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from sketch.recording import MAX_STEPS


class SequenceInsert(OpRun):
    """The reference puts at the front what belongs at the end."""

    def _run(self, items: Any, item: Any, position: Any = None) -> tuple[Any, ...]:
        at = len(items) if position is None else position.item()
        if abs(at) > len(items):
            raise IndexError(f"position {at} is outside a sequence of {len(items)}")
        return ([*items[:at], item, *items[at:]],)


def evaluator_of(graph: onnx.GraphProto, opset: int) -> ReferenceEvaluator:
    steps = itertools.count()

    class Loop(OpRun):
        """The reference takes no step without a condition, and joins what it should stack."""

        def need_context(self) -> bool:
            return True

        def _run(self, most: Any = None, goes_on: Any = None, *carried: Any, **given: Any) -> Any:
            body, rows = given["body"], []
            condition = np.array(True) if goes_on is None else goes_on
            for turn in itertools.count() if most is None else range(most.item()):
                if goes_on is not None and not condition:
                    break
                if next(steps) == MAX_STEPS:
                    raise ValueError(f"it takes more than {MAX_STEPS} steps")
                own = zip(body.input_names, (np.array(turn), condition, *carried), strict=True)
                condition, *results = body.run(None, {**given["context"], **dict(own)})
                carried = tuple(results[: len(carried)])
                rows.append(results[len(carried) :])
            return *carried, *map(np.stack, zip(*rows, strict=True))

    return ReferenceEvaluator(graph, opsets={"": opset}, new_ops=[Loop, SequenceInsert])
