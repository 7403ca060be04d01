"""Small models for the tests, written in ONNX's text form."""

import re

import numpy as np
import onnx
import onnx.parser
import pytest

import sketch as sk
from tests.ops.support import compiled, interpreted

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


def compute(body, *, opset=22, outputs="y", outputs_of=compiled, **arrays):
    """Runs `body` on x. The other arrays are weights."""
    x = arrays.pop("x")
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    graph = f"({kind}{list(x.shape)} x) => ({outputs}) {{ {body} }}"
    results = outputs_of(sk.from_onnx(parse(graph, opset, **arrays)), x)
    return results if results[1:] else results[0]


def meaning(model, *arrays, shapes=None):
    """Returns what a call of the model would, with no compiler."""
    results = interpreted(sk.from_onnx(model, shapes), *arrays)
    return results if results[1:] else results[0]


def refusal(model, shapes=None):
    with pytest.raises(sk.ValidationError) as caught:
        sk.from_onnx(model, shapes)
    return str(caught.value)


def node_model(op, operands, passed=(0,), outputs=1, version=21, **attributes):
    """A model of one node, and its inputs: the `passed` operands. None is an operand left out.

    The op of another domain goes by `domain.op`.
    """
    if version > onnx.defs.onnx_opset_version():
        pytest.skip(f"this release of onnx lacks opset {version}")
    helper, (domain, _, op) = onnx.helper, op.rpartition(".")
    names = ["" if x is None else f"v{at}" for at, x in enumerate(operands)]
    weights = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    inputs = {names[at]: weights.pop(names[at]) for at in passed if names[at]}
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        "node",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(x, name) for name, x in weights.items()],
    )
    opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), inputs


def runtime_session(model):
    """ONNX Runtime on the very nodes of the model, and on one thread, which fixes its results."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(model.SerializeToString(), options)
