"""What a model's graph says, once the untidiness of the tool that wrote it is taken out."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

import onnx

from sketch.errors import ValidationError
from sketch.ir.contents import Contents
from sketch.ir.graph import Array, DType, Shape
from sketch.onnx.files import Model, tensors_in, text
from sketch.onnx.functions import FunctionInliner
from sketch.onnx.inputs import Dimension, declared_shape, declared_type
from sketch.onnx.narrow import NARROW_TYPES
from sketch.onnx.nodes import OnnxNode, name_clash
from sketch.onnx.sources import UnreadableModelError
from sketch.ops.builder import Value

Named = TypeVar("Named", onnx.ValueInfoProto, onnx.TensorProto)


class ModelOutline:
    """A name may be listed twice for one value. What no output needs is never looked at."""

    def __init__(self, model: Model) -> None:
        graph = model.graph
        if not graph.output:
            raise UnreadableModelError("the model has no outputs")
        self.model = model
        self._inliner = FunctionInliner(model)
        self.nodes = self._inliner.nodes()
        self._branches: dict[tuple[int, bool], list[OnnxNode]] = {}
        self.outputs = _outputs(graph)
        self.used = {name for node in self.nodes for name in node.reads()}
        self.used |= {text(each.name) for each in graph.output}
        # What every import shares: constants by name, and each node's checked form by its id.
        self.constants: dict[str, Value] = {}
        self.checked: dict[int, Any] = {}
        self._weights = _by_name(graph.initializer)
        types = {name: each[0].data_type for name, each in self._weights.items()}
        self.narrow_weights = {k: NARROW_TYPES[x] for k, x in types.items() if x in NARROW_TYPES}
        self._declared = _by_name([*graph.output, *graph.value_info])
        self._take_declarations()
        attributes = [each for node in self.nodes for _, each in node.attributes]
        attributes += [x for each in model.functions for node in each.node for x in node.attribute]
        weights = (each for each in graph.initializer if text(each.name) in self.used)
        model.read_external([*weights, *tensors_in(attributes)])

        self.inputs: dict[str, onnx.ValueInfoProto] = {}
        for name, (value, *repeats) in _by_name(graph.input).items():
            # Older exporters list the weights among the inputs too. Those stay constants.
            if name and name not in self._weights:
                self.inputs[name] = value
                if name in self.used and any(each.type != value.type for each in repeats):
                    raise name_clash(name)
        for name in (name for node in self.nodes for name in node.outputs if name in self.used):
            if name in self.inputs or name in self._weights:
                raise name_clash(name)

    def branch(self, choice: OnnxNode, condition: bool, graph: onnx.GraphProto) -> list[OnnxNode]:
        if (key := (id(choice), condition)) not in self._branches:
            self._branches[key] = self._inliner.branch(choice, graph)
            self._take_declarations()
        return self._branches[key]

    def _take_declarations(self) -> None:
        while self._inliner.declared:
            name, value = self._inliner.declared.pop(0)
            self._declared.setdefault(name, []).append(value)

    def input_type(self, name: str) -> DType | None:
        """None for a type that no array has, which is ignored if nothing needs the input."""
        try:
            return declared_type(self.inputs[name])
        except ValidationError:
            return None

    def has_open_inputs(self) -> bool:
        shapes = [declared_shape(value) for name, value in self.inputs.items() if name in self.used]
        return any(shape is None or str in map(type, shape) for shape in shapes)

    def weights(self, name: str) -> Array:
        if name not in self._weights:
            sparse = any(each.values.name == name for each in self.model.graph.sparse_initializer)
            raise ValidationError(
                f"weights {name!r} are sparse; save the model with dense ones"
                if sparse
                else f"it needs {name!r}, which nothing in the model gives"
            )
        array, *repeats = (
            self.model.array(each, takes_narrow=True) for each in self._weights[name]
        )
        if any(Contents(each) != Contents(array) for each in repeats):
            raise name_clash(name)
        return array

    def declaration(self, name: str) -> onnx.ValueInfoProto | None:
        """Of those that give a computed value a shape, the one that fixes the most lengths."""
        shaped = [each for each in self._declared.get(name, ()) if declared_shape(each) is not None]
        return max(shaped, key=_fixed_lengths, default=None)

    def declared_lengths(self, name: str, rank: int) -> tuple[Dimension, ...]:
        value = self.declaration(name)
        shape = None if value is None else declared_shape(value)
        return shape if shape is not None and len(shape) == rank else ("?",) * rank

    def contradicts(self, name: str, shape: Shape) -> bool:
        pairs = zip(self.declared_lengths(name, len(shape)), shape, strict=True)
        return any(isinstance(declared, int) and declared != length for declared, length in pairs)


def _by_name(values: Iterable[Named]) -> dict[str, list[Named]]:
    named = defaultdict(list)
    for value in values:
        named[text(value.name)].append(value)
    return dict(named)


def _fixed_lengths(value: onnx.ValueInfoProto) -> int:
    return sum(isinstance(length, int) for length in declared_shape(value) or ())


def _outputs(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    """By the names that a workload gives them, which must differ: y, y_2, y_3."""
    own = {text(each.name) for each in graph.output}
    outputs: dict[str, onnx.ValueInfoProto] = {}
    for value in graph.output:
        name, number = text(value.name), 1
        while name in outputs or (number > 1 and name in own):
            number += 1
            name = f"{text(value.name)}_{number}"
        outputs[name] = value
    return outputs
