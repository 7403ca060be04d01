"""Settles the shape and type of each of a model's inputs."""

from collections.abc import Iterable, Mapping

import onnx

from sketch.errors import ValidationError
from sketch.ir.graph import DType, Shape
from sketch.onnx.files import element_type, text
from sketch.tensor_info import TensorInfo, brief

# A length, or the name of one that the model leaves open.
Dimension = int | str
Shapes = Mapping[str, Iterable[int]]


class OpenShapeError(ValidationError):
    """An input's shape must be given by the caller."""

    def __init__(self, problem: str, name: str, example: Shape) -> None:
        super().__init__(f"{problem}; pass, for example, shapes={{{name!r}: {example}}}")
        self.problem = problem
        self.example = example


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
        declared = {name: declared_shape(value) for name, value in inputs.items()}
        self._given: dict[str, Shape] = {}
        self._lengths: dict[str, set[int]] = {}
        for name, shape in (shapes or {}).items():
            if name not in declared:
                raise ValidationError(
                    f"a shape is given for {name!r}, but the model's inputs are {list(declared)}"
                )
            self._fix(name, TensorInfo(shape, bool).shape, declared[name])

    def _fix(self, name: str, shape: Shape, declared: tuple[Dimension, ...] | None) -> None:
        self._given[name] = shape
        if declared is None:
            return
        pairs = list(zip(declared, shape, strict=False))
        if len(declared) != len(shape) or any(
            isinstance(wanted, int) and wanted != length for wanted, length in pairs
        ):
            raise ValidationError(
                f"input {name!r} is given shape {shape}, but the model takes {declared}; "
                "only its open lengths can be chosen"
            )
        for wanted, length in pairs:
            if isinstance(wanted, str) and wanted != "?":
                self._lengths.setdefault(wanted, set()).add(length)

    def of(self, value: onnx.ValueInfoProto) -> Shape:
        name = text(value.name)
        if name in self._given:
            return self._given[name]
        declared = declared_shape(value)
        if declared is None:
            raise OpenShapeError("it has no shape", name, (1, 3, 224, 224))
        shape = tuple(map(self._length, declared))
        fixed = tuple(length for length in shape if isinstance(length, int))
        if len(fixed) < len(shape):
            example = tuple(length if isinstance(length, int) else 1 for length in shape)
            raise OpenShapeError(f"its shape {shape} has open lengths", name, example)
        return fixed

    def _length(self, dimension: Dimension) -> Dimension:
        choices = self._lengths.get(dimension, ()) if isinstance(dimension, str) else ()
        return min(choices) if len(choices) == 1 else dimension
