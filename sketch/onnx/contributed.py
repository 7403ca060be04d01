"""ONNX Runtime's own ops of the operator form, each as standard ops between DQ and Q."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import onnx

from sketch.onnx.nodes import Node

_DOMAIN, _OPSET = "com.microsoft", 19
# Each takes so many operands, with a scale and a zero point each, and then those of its result.
_OPERANDS = {"Add": 2, "Mul": 2, "Sigmoid": 1, "LeakyRelu": 1, "Softmax": 1, "AveragePool": 1,
             "GlobalAveragePool": 1}  # fmt: skip


def spelled_out(node: Node, new_name: Callable[[str], str]) -> list[Node] | None:
    """None unless it is one of those."""
    op, given = node.op.removeprefix("QLinear"), dict(node.attributes)
    is_known = node.op == "QGemm" or (op != node.op and op in (*_OPERANDS, "Concat"))
    if node.domain != _DOMAIN or not is_known or len(node.outputs) != 1:
        return None
    if "channels_last" in given and given.pop("channels_last").i:
        return None
    return list(_steps(node, op, given, new_name))


def _steps(
    node: Node, op: str, given: dict[str, onnx.AttributeProto], new_name: Callable[[str], str]
) -> Iterator[Node]:
    def step(op: str, *inputs: str, **attributes: int) -> Node:
        listed = tuple((k, onnx.helper.make_attribute(k, x)) for k, x in attributes.items())
        return Node(node.name, "", op, "", _OPSET, inputs, (new_name(node.name),), listed)

    inputs = (*node.inputs, *[""] * 9)
    count = (len(node.inputs) - 2) // 3 if op == "Concat" else _OPERANDS.get(op, 2)
    first = 2 * (op == "Concat")
    result = inputs[:2] if op == "Concat" else inputs[3 * count + (op == "QGemm") :][:2]
    # Of a QGemm's weights, which may have a scale for each column.
    axis = int("transB" not in given or not given["transB"].i)
    steps = [
        step("DequantizeLinear", *inputs[first + 3 * i :][:3], axis=axis) for i in range(count)
    ]
    operands = [each.outputs[0] for each in steps]
    if op == "QGemm":
        op = "Gemm"
        if inputs[6]:
            steps.append(step("Mul", inputs[1], inputs[4]))
            steps.append(step("DequantizeLinear", inputs[6], steps[-1].outputs[0], axis=-1))
            operands.append(steps[-1].outputs[0])
            # Its alpha scales the bias too.
            given |= {"beta": given["alpha"]} if "alpha" in given else {}
    opset = given.pop("opset").i if op == "Softmax" and "opset" in given else _OPSET
    steps.append(replace(step(op, *operands), opset=opset, attributes=tuple(given.items())))
    if result[0] or node.op != "QGemm":
        steps.append(step("QuantizeLinear", steps[-1].outputs[0], *result))
    yield from steps[:-1]
    yield replace(steps[-1], outputs=node.outputs)
