"""Finds input shapes that a model takes, for the error that asks for some."""

import itertools
from collections.abc import Iterator, Mapping

from sketch.ir.graph import Shape
from sketch.onnx.importer import Importer, Verdict
from sketch.onnx.inputs import OpenShapeError
from sketch.onnx.lengths import ScaledLengths
from sketch.onnx.outline import ModelOutline

_USUAL_LENGTHS = (1, 3, 224, 32, 48, 64, 128, 256)
# A length is often that of some weights, times the strides before them.
_STRIDES = (1, 2, 4, 8, 16, 32)
_MOST_TRIALS = 150

# An open length: its name, or else its input and axis.
Unknown = str | tuple[str, int]


def with_example(
    outline: ModelOutline, given: dict[str, Shape], verdicts: list[Verdict]
) -> list[Verdict]:
    """The same verdicts, where each that asks for a shape names some that all nodes accept."""
    errors = {
        each.name: each.error
        for each in verdicts
        if each.status == "refused" and isinstance(each.error, OpenShapeError)
    }
    if not errors:
        return verdicts
    refused = {(each.op, each.name) for each in verdicts if each.status == "refused"}
    found = _ShapeSearch(outline, given, errors, refused).example()
    return [
        each._replace(error=each.error.with_example(found and given | found))
        if each.name in errors and isinstance(each.error, OpenShapeError)
        else each
        for each in verdicts
    ]


class _ShapeSearch:
    """Changes one length at a time, and keeps a change that gets further through the graph."""

    def __init__(
        self,
        outline: ModelOutline,
        given: Mapping[str, Shape],
        errors: Mapping[str, OpenShapeError],
        refused: set[tuple[str, str]],
    ) -> None:
        self._outline, self._given, self._refused = outline, given, refused
        self._forms: dict[str, list[int | Unknown]] = {
            name: [(name, axis) if each == "?" else each for axis, each in enumerate(lengths)]
            for name, error in errors.items()
            for lengths in [("?",) * 4 if error.lengths is None else error.lengths]
        }

    def example(self) -> dict[str, Shape] | None:
        best: dict[Unknown, int] = {}
        for form in self._forms.values():
            image = (1, 3, 224, 224) if len(form) == 4 else (1, *[32] * len(form))
            best = {
                x: n for x, n in zip(form, image, strict=False) if not isinstance(x, int)
            } | best
        reached, hints = self._tried(best)
        trials = self._changes(best, hints)
        for _ in range(_MOST_TRIALS):
            if reached is None or (trial := next(trials, None)) is None:
                break
            further, hints = self._tried(trial)
            if further is None or further > reached:
                best, reached, trials = trial, further, self._changes(trial, hints)
        return self._shapes(best) if reached is None else None

    def _changes(self, best: dict[Unknown, int], hints: list[int]) -> Iterator[dict[Unknown, int]]:
        multiples = (length * stride for stride in _STRIDES for length in hints)
        # The last two together, for the sides of an image.
        groups = [[each] for each in reversed(best)] + [list(best)[-2:]] * (len(best) > 1)
        last = next(reversed(best), None)
        for length in dict.fromkeys(itertools.chain(hints, _USUAL_LENGTHS, multiples, [2])):
            # A last length of 1 broadcasts against anything, and is seldom what is meant.
            trials = (
                best | dict.fromkeys(x, length) for x in groups if length > 1 or last not in x
            )
            yield from (trial for trial in trials if trial != best)

    def _shapes(self, lengths: Mapping[Unknown, int]) -> dict[str, Shape]:
        return {
            name: tuple(each if isinstance(each, int) else lengths[each] for each in form)
            for name, form in self._forms.items()
        }

    def _tried(self, lengths: Mapping[Unknown, int]) -> tuple[int | None, list[int]]:
        """How many parts come before a new refusal, and the lengths of its constant operands."""
        outline, shapes = self._outline, {**self._given, **self._shapes(lengths)}
        importer = Importer(outline, shapes, None, ScaledLengths(outline, literal=False))
        for count, verdict in enumerate(importer.judged()):
            is_new = verdict.role == "input" or (verdict.op, verdict.name) not in self._refused
            if verdict.status == "refused" and is_new and not verdict.is_settled_by_values:
                node = importer.latest
                return count, importer.constant_lengths(node.inputs if node else ())
        return None, []
