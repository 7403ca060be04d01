"""Settles the shape and type of each of a model's inputs."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import onnx

from sketch.errors import ValidationError
from sketch.ir.graph import DType, Shape
from sketch.onnx.files import element_type, text
from sketch.symbolic import pinned
from sketch.tensor_info import TensorInfo, brief

# A length, or the name of one that the model leaves open.
Dimension = int | str
Shapes = Mapping[str, Iterable[int]]


class OpenShapeError(ValidationError):
    """An input's shape must be given by the caller. `lengths` is None if even its rank is open."""

    def __init__(
        self,
        name: str,
        lengths: tuple[Dimension, ...] | None,
        example: Mapping[str, Shape] | None = None,
    ) -> None:
        self.name, self.lengths, self.example = name, lengths, example
        self.problem = (
            "it has no shape" if lengths is None else f"its shape {lengths} has open lengths"
        )
        advice = f"pass shapes={{{name!r}: ...}} with lengths that the model was made for"
        if example:
            advice = f"pass, for example, shapes={example}"
        super().__init__(f"{self.problem}; {advice}, or use sketch.onnx.load, which takes any")

    def with_example(self, example: Mapping[str, Shape] | None) -> "OpenShapeError":
        return OpenShapeError(self.name, self.lengths, example)


class OtherBatch(NamedTuple):
    """A first length that is not the one that the model fixes, and the inputs that have it."""

    given: int
    fixed: int
    inputs: list[str]


def declared_type(value: onnx.ValueInfoProto) -> DType:
    kind = value.type.WhichOneof("value") or "no_type"
    if kind != "tensor_type":
        raise ValidationError(f"only tensors are supported, and this has {kind.replace('_', ' ')}")
    return element_type(value.type.tensor_type.elem_type)


def declared_shape(value: onnx.ValueInfoProto) -> tuple[Dimension, ...] | None:
    """None where even the rank is open."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        each.dim_value
        if each.HasField("dim_value") and each.dim_value >= 0
        else text(each.dim_param) or "?"
        for each in value.type.tensor_type.shape.dim
    )


class InputShapes:
    """The caller's shapes, checked against the model. A named length, once given, is shared."""

    def __init__(self, inputs: Mapping[str, onnx.ValueInfoProto], shapes: Shapes | None) -> None:
        if not isinstance(shapes, Mapping | None):
            raise ValidationError(
                f"shapes is {brief(shapes)}, but must map input names to shapes, "
                "such as {'x': (1, 3, 224, 224)}"
            )
        self._declared = declared = {name: declared_shape(value) for name, value in inputs.items()}
        self._batches: dict[tuple[int, int], list[str]] = {}
        self.given: dict[str, Shape] = {}
        self._lengths: dict[str, set[int]] = {}
        for name, shape in (shapes or {}).items():
            if name not in declared:
                raise ValidationError(
                    f"a shape is given for {name!r}, but the model's inputs are {list(declared)}"
                )
            self._fix(name, TensorInfo(shape, bool).shape, declared[name])

    def _fix(self, name: str, shape: Shape, declared: tuple[Dimension, ...] | None) -> None:
        self.given[name] = shape
        if declared is None:
            return
        pairs = list(zip(declared, shape, strict=False))
        if pairs and isinstance(fixed := declared[0], int) and fixed and shape[0] not in (0, fixed):
            self._batches.setdefault((shape[0], fixed), []).append(name)
            del pairs[0]
        if len(declared) != len(shape) or any(
            isinstance(wanted, int) and wanted != length for wanted, length in pairs
        ):
            raise ValidationError(
                f"input {name!r} is given shape {shape}, but the model takes {declared}; "
                "only its batch and its open lengths can be chosen"
            )
        if len(self._batches) > 1:
            first, second = (f"{x[0]!r} {n} for {m}" for (n, m), x in self._batches.items())
            raise ValidationError(
                f"the inputs are given different batches than the model fixes ({first}, {second}); "
                "change them all alike, or none"
            )
        lengths = zip(declared, shape, strict=True)
        self.given[name] = tuple(pinned(n) if isinstance(x, int) else n for x, n in lengths)
        for wanted, length in pairs:
            if isinstance(wanted, str) and wanted != "?":
                self._lengths.setdefault(wanted, set()).add(length)

    def other_batch(self) -> OtherBatch | None:
        for (given, fixed), inputs in self._batches.items():
            # An input that leaves its batch open goes along with the others.
            followers = [
                name
                for name, shape in self.given.items()
                if shape[:1] == (given,) and isinstance((self._declared[name] or "?")[0], str)
            ]
            return OtherBatch(given, fixed, inputs + followers)
        return None

    def at_fixed_batch(self, batch: OtherBatch) -> dict[str, Shape]:
        return self.given | {name: (batch.fixed, *self.given[name][1:]) for name in batch.inputs}

    def of(self, value: onnx.ValueInfoProto) -> Shape:
        name = text(value.name)
        if name in self.given:
            return self.given[name]
        declared = declared_shape(value)
        if declared is None:
            raise OpenShapeError(name, None)
        shape = tuple(map(self._length, declared))
        fixed = tuple(length for length in shape if isinstance(length, int))
        if len(fixed) < len(shape):
            raise OpenShapeError(name, shape)
        return fixed

    def _length(self, dimension: Dimension) -> Dimension:
        choices = self._lengths.get(dimension, ()) if isinstance(dimension, str) else ()
        return min(choices) if len(choices) == 1 else dimension
