"""Which ops Arm Compute Library 24.11's dynamic fusion lets share a sketch.

Its sketch is one kernel: any first op, then elementwise ops that each read the one before.
Objections are worded as in `acl_rules`.
"""

from collections.abc import Iterator, Sequence

from sketch.ir.graph import Input
from sketch.ops.acl_rules import trimmed
from sketch.ops.application import Application
from sketch.ops.builder import Value

_ELEMENTWISE = ("Cast", "add", "subtract", "multiply", "clip", "tanh", "sigmoid")
# Arm counts each output as an op.
_MOST_OPS = 32
_SPLIT = "start another sketch here"


class Chain:
    """Follows a sketch's steps when asked, each once, so that it need not see them recorded.

    A stored sketch may hold an op that does not fit. The chain starts afresh there, so that the
    misfit is not held against the ops that are added later.
    """

    def __init__(self, steps: Sequence[Application | Value]) -> None:
        self._steps, self._followed = steps, 0
        self._ops: list[Application] = []
        self._first = 0
        # For each computed value, where its op is in `_ops`.
        self._sources: dict[Value, int] = {}

    def objections_to_op(self, applied: Application, outputs: int) -> Iterator[str]:
        if applied.name != "with_layout":
            self._follow()
            yield from self._misfits(applied)
            yield from self._lack_of_room(outputs)

    def objections_to_output(self, value: Value, outputs: int) -> Iterator[str]:
        self._follow()
        if self._ops and value not in self._sources:
            yield f"{value.info}, which no op computes; use that array as it is"
        yield from self._lack_of_room(outputs)

    def _follow(self) -> None:
        for step in self._steps[self._followed :]:
            if isinstance(step, Value):
                continue
            if step.name != "with_layout":
                if any(self._misfits(step)):
                    self._first = len(self._ops)
                self._sources[step.result] = len(self._ops)
                self._ops.append(step)
            elif (x := step.operands[0]) in self._sources:
                self._sources[step.result] = self._sources[x]
        self._followed = len(self._steps)

    def _lack_of_room(self, outputs: int) -> Iterator[str]:
        if len(self._ops) + outputs >= _MOST_OPS:
            yield f"more than {_MOST_OPS} ops and outputs in a sketch; split it"

    def _misfits(self, applied: Application) -> Iterator[str]:
        if not self._ops:
            return
        first, last = self._ops[self._first], self._ops[-1]
        if applied.name not in _ELEMENTWISE:
            yield f"this op after {last.name}: only elementwise ops can follow another; {_SPLIT}"
        if first.name == "softmax":
            yield f"any op after softmax; {_SPLIT}"

        operands = list(filter(None, applied.operands))
        sources = [at for each in operands if (at := self._sources.get(each, -1)) >= self._first]
        if sources and min(sources) < len(self._ops) - 1:
            earlier = self._ops[min(sources)].name
            yield f"reading the result of {earlier} once {last.name} has followed it; {_SPLIT}"
        if len(sources) > 1:
            yield f"reading the result of {last.name} twice; {_SPLIT}"
        if not sources and not any(_describes(each, last.result) for each in operands):
            yield f"an op that does not read the result of the {last.name} before it; {_SPLIT}"

        result, wanted = applied.result, first.result
        if trimmed(result.shape) != trimmed(wanted.shape):
            yield f"shape {result.shape} after {first.name} gave {wanted.shape}; {_SPLIT}"
        if result.ndim == wanted.ndim and len({result.layout, wanted.layout} - {None}) > 1:
            yield f"layout {result.layout} after {first.name} gave {wanted.layout}; {_SPLIT}"


def _describes(operand: Value, value: Value) -> bool:
    """A TensorInfo, which is an input with no index, may stand for any tensor like it."""
    primitive = operand.node.primitive
    return isinstance(primitive, Input) and primitive.index < 0 and operand.info == value.info
