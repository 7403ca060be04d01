"""Puts the bodies of a model's own functions in place of their calls, and branches in place of Ifs.

`onnx.inliner` is no use here: it drops default attributes, and skips a function of another opset.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import onnx

from sketch.errors import ValidationError
from sketch.onnx.files import Model, domain_of, standard_opset, text
from sketch.onnx.nodes import OnnxNode, name_clash, needed_in_order, read_node
from sketch.onnx.sources import UnreadableModelError
from sketch.recording import MAX_STEPS

# Domain, name and overload.
_Key = tuple[str, str, str]
# Calls can double a model at each level, so a small file could otherwise fill the memory.
_MAX_NODES = 4 * MAX_STEPS


class FunctionInliner:
    def __init__(self, model: Model) -> None:
        graph = model.graph
        # What the functions declare about their values, by the names that those have now.
        self.declared: list[tuple[str, onnx.ValueInfoProto]] = []
        self._functions: dict[_Key, list[onnx.FunctionProto]] = defaultdict(list)
        for each in model.functions:
            self._functions[domain_of(each), text(each.name), text(each.overload)].append(each)
        self._opset, self._count = model.opset, 0
        self._nodes = [read_node(each, model.opset) for each in graph.node]
        self._results = [text(each.name) for each in graph.output]
        values = (*graph.input, *graph.initializer, *graph.value_info, *graph.output)
        self._taken = {text(each.name) for each in values}
        self._taken.update(name for node in self._nodes for name in (*node.inputs, *node.outputs))

    def nodes(self) -> list[OnnxNode]:
        """Those that the model's outputs need, operands first."""
        return self._inlined(self._nodes, self._results)

    def branch(self, choice: OnnxNode, graph: onnx.GraphProto) -> list[OnnxNode]:
        """Nodes that give the results of an If as its branch `graph` does."""
        if graph.input or graph.sparse_initializer or len(graph.output) != len(choice.outputs):
            raise ValidationError(
                f"a branch must have its {len(choice.outputs)} outputs, dense weights and no inputs"
            )
        nodes = [read_node(each, choice.opset) for each in graph.node]
        for weights in graph.initializer:
            name, value = text(weights.name), onnx.helper.make_attribute("value", weights)
            # Before opset 9, a Constant is a float.
            opset = max(choice.opset, 9)
            nodes.append(
                OnnxNode(name, "", "Constant", "", opset, (), (name,), (("value", value),))
            )
        own = {name for node in nodes for name in node.outputs}
        names = {"": ""} | {inner: outer for inner, outer in choice.captures if inner not in own}
        body = [*self._renamed(nodes, names, choice.callers, choice.bound, graph.value_info)]
        for result, outer in zip(graph.output, choice.outputs, strict=True):
            inner = names[text(result.name)]
            body.append(OnnxNode(choice.name, "", "Identity", "", choice.opset, (inner,), (outer,)))
        return self._inlined(body, choice.outputs)

    def _inlined(self, nodes: Sequence[OnnxNode], results: Sequence[str]) -> list[OnnxNode]:
        done, waiting = [], needed_in_order(nodes, results)[::-1]
        while waiting:
            node = waiting.pop()
            key = node.domain, node.op, node.overload
            if key not in self._functions:
                done.append(node)
                continue
            if key in node.callers:
                raise _refusal(node, "calls itself, which ONNX forbids")
            body = needed_in_order(list(self._body(node, key)), node.outputs)
            self._count += len(body)
            if self._count > _MAX_NODES:
                raise _refusal(node, f"takes the model past the limit of {_MAX_NODES} nodes")
            waiting += reversed(body)
        return needed_in_order(done, results)

    def _body(self, call: OnnxNode, key: _Key) -> Iterator[OnnxNode]:
        function, *others = self._functions[key]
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

        nodes = [read_node(each, opset) for each in function.node]
        if clashes := set(inputs).intersection(x for node in nodes for x in node.outputs if x):
            raise name_clash(min(clashes))
        callers = (*call.callers, key)
        for node in self._renamed(nodes, names, callers, attributes, function.value_info):
            yield replace(node, name=f"{call.name}/{node.name}")
        for inner, outer in copies:
            yield OnnxNode(call.name, "", "Identity", "", opset, (names[inner],), (outer,))

    def _renamed(
        self,
        nodes: Iterable[OnnxNode],
        names: dict[str, str],
        callers: tuple[Hashable, ...],
        bound: Mapping[str, onnx.AttributeProto] | None,
        declared: Iterable[onnx.ValueInfoProto],
    ) -> Iterator[OnnxNode]:
        """Each name that `names` lacks is added to it, as one that nothing else has."""

        def renamed(name: str) -> str:
            if name not in names:
                names[name] = self._new_name(name)
            return names[name]

        for node in nodes:
            yield replace(
                node,
                inputs=tuple(map(renamed, node.inputs)),
                outputs=tuple(map(renamed, node.outputs)),
                attributes=node.attributes if bound is None else tuple(_resolved(node, bound)),
                captures=tuple((inner, renamed(outer)) for inner, outer in node.captures),
                callers=callers,
                bound=bound,
            )
        self.declared += [(renamed(text(each.name)), each) for each in declared]

    def _new_name(self, name: str) -> str:
        number = len(self._taken)
        while (new := f"{name}#{number}") in self._taken:
            number += 1
        self._taken.add(new)
        return new


def _resolved(
    node: OnnxNode, attributes: Mapping[str, onnx.AttributeProto]
) -> Iterator[tuple[str, onnx.AttributeProto]]:
    """A reference that neither the call nor a default fills is left out, for the op's default."""
    for name, attribute in node.attributes:
        reference = text(attribute.ref_attr_name)
        if not reference:
            yield name, attribute
        elif reference in attributes:
            yield name, attributes[reference]


def _refusal(call: OnnxNode, problem: str) -> UnreadableModelError:
    return UnreadableModelError(
        f"function {call.op!r}, which node {call.name!r} calls, {problem}; "
        "export the model again without functions"
    )
