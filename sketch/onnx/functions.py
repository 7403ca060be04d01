"""Puts the bodies of a model's own functions in place of their calls.

`onnx.inliner` is no use here: it drops default attributes, and skips a function of another opset.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import onnx

from sketch.onnx.files import Model, domain_of, standard_opset, text
from sketch.onnx.nodes import Node, name_clash, needed_in_order, read_node
from sketch.onnx.sources import UnreadableModelError
from sketch.recording import MAX_STEPS

# Domain, name and overload.
_Key = tuple[str, str, str]
# Calls can double a model at each level, so a small file could otherwise fill the memory.
_MAX_NODES = 4 * MAX_STEPS


class Inliner:
    def __init__(self, model: Model) -> None:
        graph = model.graph
        # What the functions declare about their values, by the names that those have now.
        self.declared: list[tuple[str, onnx.ValueInfoProto]] = []
        self._functions: dict[_Key, list[onnx.FunctionProto]] = defaultdict(list)
        for each in model.functions:
            self._functions[domain_of(each), text(each.name), text(each.overload)].append(each)
        self._opset = model.opset
        self._nodes = [read_node(each, model.opset) for each in graph.node]
        self._results = [text(each.name) for each in graph.output]
        values = (*graph.input, *graph.initializer, *graph.value_info, *graph.output)
        self._taken = {text(each.name) for each in values}
        self._taken.update(name for node in self._nodes for name in (*node.inputs, *node.outputs))

    def nodes(self) -> list[Node]:
        """Those that the model's outputs need, operands first."""
        done: list[Node] = []
        # Each with the functions that it lies within.
        waiting: list[tuple[Node, tuple[_Key, ...]]]
        waiting = [(node, ()) for node in reversed(needed_in_order(self._nodes, self._results))]
        count = 0
        while waiting:
            node, callers = waiting.pop()
            key = node.domain, node.op, node.overload
            if key not in self._functions:
                done.append(node)
                continue
            if key in callers:
                raise _refusal(node, "calls itself, which ONNX forbids")
            body = needed_in_order(list(self._body(node, self._functions[key])), node.outputs)
            if (count := count + len(body)) > _MAX_NODES:
                raise _refusal(node, f"takes the model past the limit of {_MAX_NODES} nodes")
            waiting += [(each, (*callers, key)) for each in reversed(body)]
        return needed_in_order(done, self._results)

    def _body(self, call: Node, definitions: list[onnx.FunctionProto]) -> Iterator[Node]:
        function, *others = definitions
        if any(other != function for other in others):
            raise _refusal(call, "is defined twice, in different ways")
        inputs, outputs = (list(map(text, each)) for each in (function.input, function.output))
        if any(call.inputs[len(inputs) :]) or any(call.outputs[len(outputs) :]):
            raise _refusal(call, f"has only the inputs {inputs} and the outputs {outputs}")
        opset = standard_opset(function, f"function {call.op!r}") or self._opset
        attributes = {text(each.name): each for each in function.attribute_proto}
        for name, given in call.attributes:
            if dict(call.attributes)[name] != given:
                raise _refusal(call, f"is given attribute {name!r} twice")
            attributes[name] = given

        names = dict.fromkeys(["", *inputs], "") | dict(zip(inputs, call.inputs, strict=False))
        # A result that is an input too, or is listed twice, already has a name.
        copies = []
        for inner, outer in zip(outputs, call.outputs, strict=False):
            if outer and inner in names:
                copies.append((inner, outer))
            elif outer:
                names[inner] = outer

        def renamed(name: str) -> str:
            if name not in names:
                names[name] = self._new_name(name)
            return names[name]

        for proto in function.node:
            node = read_node(proto, opset)
            if clashes := set(inputs).intersection(filter(None, node.outputs)):
                raise name_clash(min(clashes))
            yield replace(
                node,
                name=f"{call.name}/{node.name}",
                inputs=tuple(map(renamed, node.inputs)),
                outputs=tuple(map(renamed, node.outputs)),
                attributes=tuple(_resolved(node, attributes)),
            )
        for inner, outer in copies:
            yield Node(call.name, "", "Identity", "", opset, (names[inner],), (outer,))
        self.declared += [(renamed(text(each.name)), each) for each in function.value_info]

    def _new_name(self, name: str) -> str:
        number = len(self._taken)
        while (new := f"{name}#{number}") in self._taken:
            number += 1
        self._taken.add(new)
        return new


def _resolved(
    node: Node, attributes: Mapping[str, onnx.AttributeProto]
) -> Iterator[tuple[str, onnx.AttributeProto]]:
    """A reference that neither the call nor a default fills is left out, for the op's default."""
    for name, attribute in node.attributes:
        reference = text(attribute.ref_attr_name)
        if not reference:
            yield name, attribute
        elif reference in attributes:
            yield name, attributes[reference]


def _refusal(call: Node, problem: str) -> UnreadableModelError:
    return UnreadableModelError(
        f"function {call.op!r}, which node {call.name!r} calls, {problem}; "
        "export the model again without functions"
    )
