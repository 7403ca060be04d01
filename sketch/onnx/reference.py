"""Evaluates a node of constants whose op has no lowering, by ONNX's reference implementation."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from sketch.errors import ValidationError
from sketch.locks import no_fork
from sketch.onnx.files import Model, subgraphs_of, tensors_in
from sketch.onnx.nodes import Node

# Their results differ from call to call.
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
           "RandomUniformLike"}  # fmt: skip


def is_repeatable(node: Node) -> bool:
    return node.op not in _RANDOM and _RANDOM.isdisjoint(_ops_within(dict(node.attributes)))


def _ops_within(attributes: Mapping[str, onnx.AttributeProto]) -> Iterator[str]:
    for graph in subgraphs_of(attributes.values()):
        for inner in graph.node:
            yield inner.op_type
            yield from _ops_within({each.name: each for each in inner.attribute})


def evaluated(node: Node, values: Mapping[str, Any], model: Model) -> list[Any]:
    """`values` has all that it reads. A result may be a sequence, or have any of ONNX's types."""
    with no_fork:
        from sketch.onnx.corrections import evaluator_of

    # These names cannot be among those that its subgraphs know.
    inputs = [name and f"\0input {at}" for at, name in enumerate(node.inputs)]
    outputs = [f"\0output {at}" for at in range(len(node.outputs))]
    proto = onnx.helper.make_node(node.op, inputs, outputs)
    for name, attribute in node.attributes:
        proto.attribute.append(attribute)
        proto.attribute[-1].name = name
    for tensor in tensors_in(proto.attribute):
        if model.lies_apart(tensor):
            tensor.CopyFrom(onnx.numpy_helper.from_array(model.array(tensor), tensor.name))
    names = [*zip(inputs, node.inputs, strict=True), *node.captures]
    feeds = {own: _writable(values[name]) for own, name in names if name}
    sides = ([onnx.ValueInfoProto(name=name) for name in side] for side in (feeds, outputs))
    graph = onnx.helper.make_graph([proto], "constants", next(sides), next(sides))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return list(evaluator_of(graph, node.opset).run(None, feeds))
    except Exception as error:  # Each of its ops has errors of its own.
        reason = str(error.__cause__ or error).partition("\n")[0][:200]
        raise ValidationError(
            f"its operands are constants, but onnx.reference cannot evaluate it ({reason}); "
            "store its result as an initializer"
        ) from None


def _writable(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray | list) else value
