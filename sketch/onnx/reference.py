"""Evaluates a node of constants whose op has no lowering.

ONNX's reference implementation takes the single ops. It is wrong about loops, and about older
versions of many common ops, so bodies are stepped through here, with the lowerings. It also takes
values that the ops rule out, which `validity.py` refuses first.
"""

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from sketch.errors import ValidationError, refusals_led_by
from sketch.locks import no_fork
from sketch.onnx import schemas
from sketch.onnx.files import Model, text
from sketch.onnx.inputs import declared_shape, declared_type
from sketch.onnx.nodes import OnnxNode, needed_in_order, read_node
from sketch.onnx.table import LOWERINGS, require
from sketch.onnx.validity import check_operands
from sketch.tensor_info import TYPES

Values = Mapping[str, Any]
MOST_STEPS = 10_000
# Their results differ from call to call.
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
           "RandomUniformLike"}  # fmt: skip


def can_evaluate(node: OnnxNode) -> bool:
    return not node.domain and onnx.defs.has(node.op) and node.op not in _RANDOM


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype in TYPES.values()


class Evaluator:
    """`lowered` gives the results of a node that has a lowering, from arrays."""

    def __init__(
        self, model: Model, lowered: Callable[[OnnxNode, Sequence[Any]], Sequence[Any]]
    ) -> None:
        self._model, self._lowered, self._steps = model, lowered, 0

    def results(self, node: OnnxNode, values: Values) -> Sequence[Any]:
        """`values` has all that it reads. A result may be a sequence, or have any ONNX type."""
        require(can_evaluate(node), "this op is not supported")
        require(values.keys() >= {*node.reads()}, "nothing in the model gives one of its operands")
        schema = schemas.find_schema(node)
        node = schemas.fit_operands(node, schema)
        given = schemas.attribute_values(node, schema)
        inputs: list[Any] = [values[name] if name else None for name in node.inputs]
        around = {inner: values[outer] for inner, outer in node.captures}
        has_lowering = node.op in LOWERINGS and not LOWERINGS[node.op].lacks(dict(node.attributes))
        if has_lowering and all(each is None or is_tensor(each) for each in inputs):
            return self._lowered(node, inputs)
        schemas.check_input_types(schema, [x.dtype if is_tensor(x) else None for x in inputs])
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                results = self._unlowered(node, inputs, given, around)
        except ValidationError:
            raise
        except Exception as error:  # Each of the reference's ops has errors of its own.
            reason = str(error.__cause__ or error).partition("\n")[0][:200]
            raise ValidationError(
                f"its operands are constants, but the import cannot evaluate it ({reason}); "
                "store its result as an initializer"
            ) from None
        require(len(results) >= len(node.outputs), f"it has only {len(results)} results to give")
        return results

    def _unlowered(
        self, node: OnnxNode, inputs: list[Any], given: Values, around: Values
    ) -> list[Any]:
        def run(graph: onnx.GraphProto, *arguments: Any) -> list[Any]:
            own = zip((text(each.name) for each in graph.input), arguments, strict=True)
            return self._graph(graph, {**around, **dict(own)}, node.opset)

        check_operands(node.op, inputs, given)
        match node.op:
            case "AffineGrid":
                return [_affine_grid(inputs[0], inputs[1].tolist(), given["align_corners"])]
            case "TfIdfVectorizer" if "weights" in given:
                node = _with_weights_by_output(node, given)
            case "If":
                return run(given["then_branch" if inputs[0].item() else "else_branch"])
            case "Loop":
                return _loop(run, given["body"], *inputs)
            case "Scan" if node.opset >= 9:
                return _scan(run, inputs, **given)
            case "SequenceInsert":
                items, item, position = inputs[0], inputs[1], [*inputs, None][2]
                at = len(items) if position is None else position.item()
                require(abs(at) <= len(items), f"position {at} is outside {len(items)} items")
                return [[*items[:at], item, *items[at:]]]
        require("body" not in given, "this op is not supported")
        return self._by_reference(node, inputs)

    def _graph(self, graph: onnx.GraphProto, values: dict[str, Any], opset: int) -> list[Any]:
        self._steps += 1
        require(self._steps <= MOST_STEPS, f"it takes more than {MOST_STEPS} steps")
        values |= {text(each.name): self._model.array(each) for each in graph.initializer}
        names = [text(each.name) for each in graph.output]
        for node in needed_in_order([read_node(each, opset) for each in graph.node], names):
            with refusals_led_by(f"{node.op} {node.name!r} in it:"):
                values.update(zip(node.outputs, self.results(node, values), strict=False))
        return [values[name] for name in names]

    def _by_reference(self, node: OnnxNode, inputs: list[Any]) -> list[Any]:
        with no_fork:
            from onnx.reference import ReferenceEvaluator

        names = [name and f"input{at}" for at, name in enumerate(node.inputs)]
        proto = onnx.helper.make_node(node.op, names, [f"y{at}" for at in range(len(node.outputs))])
        for name, attribute in node.attributes:
            if attribute.HasField("t"):
                attribute = onnx.helper.make_attribute(
                    name, onnx.numpy_helper.from_array(self._model.array(attribute.t))
                )
            proto.attribute.append(attribute)
            proto.attribute[-1].name = name
        if node.op == "RoiAlign" and node.opset < 16:
            older = "coordinate_transformation_mode", "output_half_pixel"
            proto.attribute.append(onnx.helper.make_attribute(*older))
        feeds = {name: value.copy() for name, value in zip(names, inputs, strict=True) if name}
        sides = (
            [onnx.ValueInfoProto(name=name) for name in side] for side in (feeds, proto.output)
        )
        graph = onnx.helper.make_graph([proto], "constants", next(sides), next(sides))
        return list(ReferenceEvaluator(graph, opsets={"": node.opset}).run(None, feeds))


def _affine_grid(theta: Any, size: list[int], align_corners: int) -> Any:
    rank = len(size) - 2
    require(
        rank in (2, 3) and theta.shape == (size[0], rank, rank + 1) and min(size) >= 0,
        f"theta of shape {theta.shape} does not transform images of size {size}",
    )
    # Counted back from the end, so that with aligned corners a single point lies at 1, where ONNX
    # Runtime has it. ONNX's formula divides by zero there.
    axes = [
        np.linspace(1, -1, n)[::-1] if align_corners else (2 * np.arange(n) + 1) / n - 1
        for n in size[2:]
    ]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], axis=-1)
    return np.einsum("nij,...j->n...i", theta, points).astype(theta.dtype)


def _with_weights_by_output(node: OnnxNode, given: Values) -> OnnxNode:
    """The op has its weights in the order of its pool, and the reference in that of its result."""
    weights = np.ones(max(given["ngram_indexes"]) + 1)
    weights[list(given["ngram_indexes"])] = given["weights"]
    reordered = {"weights": onnx.helper.make_attribute("weights", weights.tolist())}
    return replace(node, attributes=tuple((dict(node.attributes) | reordered).items()))


def _loop(
    run: Callable[..., list[Any]], body: onnx.GraphProto, most: Any, goes_on: Any, *carried: Any
) -> list[Any]:
    condition, rows = np.array(True) if goes_on is None else goes_on, []
    for turn in itertools.count() if most is None else range(most.item()):
        if goes_on is not None and not condition:
            break
        condition, *results = run(body, np.array(turn), condition, *carried)
        carried = tuple(results[: len(carried)])
        rows.append(results[len(carried) :])
    return [*carried, *_stacked(rows, body.output[1 + len(carried) :])]


def _scan(
    run: Callable[..., list[Any]],
    inputs: list[Any],
    *,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    **options: Sequence[int],
) -> list[Any]:
    def ways(side: str, count: int) -> list[tuple[int, int]]:
        axes, backward = (
            options.get(f"scan_{side}_{x}", [0] * count) for x in ("axes", "directions")
        )
        return [(axis, -1 if back else 1) for axis, back in zip(axes, backward, strict=True)]

    carried, scanned, rows = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:], []
    pairs = zip(scanned, ways("input", len(scanned)), strict=True)
    for items in zip(*(np.moveaxis(x, axis, 0)[::step] for x, (axis, step) in pairs), strict=True):
        results = run(body, *carried, *items)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    stacks = _stacked(rows, body.output[len(carried) :])
    pairs = zip(stacks, ways("output", len(stacks)), strict=True)
    return [*carried, *(np.moveaxis(x[::step], 0, axis) for x, (axis, step) in pairs)]


def _stacked(rows: list[list[Any]], declared: Sequence[onnx.ValueInfoProto]) -> list[Any]:
    if rows:
        return [np.stack(column) for column in zip(*rows, strict=True)]
    shapes = ([n if isinstance(n, int) else 0 for n in declared_shape(x) or ()] for x in declared)
    return [np.empty((0, *n), declared_type(x)) for n, x in zip(shapes, declared, strict=True)]
