"""Small models for the tests, written in ONNX's text form."""

import re

import numpy as np
import onnx
import onnx.parser
import pytest

import sketch as sk

# "[name] y = ...", which the parser of onnx 1.17 cannot read.
NODE_NAME = re.compile(r"(?<=\s)\[([a-z]\w*)\] (?=(\w+))")


def parse(graph, opset=22, **weights):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "custom" : 1]> test '
    model = onnx.parser.parse_model(header + NODE_NAME.sub("", graph))
    names = {output: name for name, output in NODE_NAME.findall(graph)}
    for node in model.graph.node:
        node.name = names.get(node.output[0], node.name)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def compute(body, *, opset=22, outputs="y", **arrays):
    """Runs `body` on x. The other arrays are weights."""
    x = arrays.pop("x")
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    graph = f"({kind}{list(x.shape)} x) => ({outputs}) {{ {body} }}"
    return sk.from_onnx(parse(graph, opset, **arrays)).compile()(x)


def refusal(model, shapes=None):
    with pytest.raises(sk.ValidationError) as caught:
        sk.from_onnx(model, shapes)
    return str(caught.value)
