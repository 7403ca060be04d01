"""Holds a node to the definition of its op: ONNX's at the model's opset, or ONNX Runtime's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx.defs import OpSchema

from sketch.errors import ValidationError
from sketch.ir.graph import DType
from sketch.onnx import contributed
from sketch.onnx.files import onnx_type_name, text
from sketch.onnx.narrow import NarrowType
from sketch.onnx.nodes import OnnxNode

_OLDEST_OPSET = 7
_OPTIONAL = OpSchema.FormalParameterOption.Optional


def find_schema(node: OnnxNode) -> OpSchema:
    op, opset = node.op, node.opset
    if node.domain == contributed.DOMAIN:
        return contributed.contributed_schema(op)
    try:
        schema = onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        raise ValidationError(
            f"opset {opset} has no such op; export the model with a newer opset"
        ) from None
    # An older model is fine as far as its ops had not changed by then.
    if schema.since_version < onnx.defs.get_schema(op, max(opset, _OLDEST_OPSET)).since_version:
        raise ValidationError(
            f"the model has opset {opset}, and the oldest supported is {_OLDEST_OPSET}; "
            "upgrade it with onnx.version_converter.convert_version"
        )
    return schema


def fit_operands(node: OnnxNode, schema: OpSchema) -> OnnxNode:
    """Checks their counts, and drops the empty names that trail past the op's last operand."""
    if not any(node.inputs[schema.max_input :]):
        node = replace(node, inputs=node.inputs[: schema.max_input])
    if not any(node.outputs[schema.max_output :]):
        node = replace(node, outputs=node.outputs[: schema.max_output])
    for role, count, least, most in (
        ("inputs", len(node.inputs), schema.min_input, schema.max_input),
        ("outputs", len(node.outputs), schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            bound = f"at least {least}" if count < least else f"at most {most}"
            raise ValidationError(f"it has {count} {role}, and the op has {bound}")
    for index, name in enumerate(node.inputs):
        formal = formal_input(schema, index)
        if not name and formal.option != _OPTIONAL:
            raise ValidationError(f"its input {formal.name} is required, but left empty")
    return node


def formal_input(schema: OpSchema, index: int) -> OpSchema.FormalParameter:
    """The last one repeats."""
    return schema.inputs[min(index, len(schema.inputs) - 1)]


def check_input_types(schema: OpSchema, types: Sequence[DType | NarrowType | None]) -> None:
    """ONNX never promotes, so a mix of types has no right answer."""
    bound: dict[str, str] = {}
    for index, dtype in enumerate(types):
        if dtype is None:
            continue
        formal = formal_input(schema, index)
        name = dtype.name
        if not isinstance(dtype, NarrowType):
            name = onnx_type_name(onnx.helper.np_dtype_to_tensor_dtype(dtype))
        if f"tensor({name})" not in formal.types:
            raise ValidationError(
                f"its input {formal.name} is {dtype}, which version {schema.since_version} of the "
                "op does not take; add a Cast"
            )
        first = bound.setdefault(formal.type_str, dtype.name)
        if formal.is_homogeneous and first != dtype.name:
            raise ValidationError(f"its inputs mix {first} and {dtype}; add a Cast")


def attribute_values(node: OnnxNode, schema: OpSchema) -> dict[str, Any]:
    """The node's attributes, over the defaults of this version of the op."""
    formals = schema.attributes
    given: dict[str, onnx.AttributeProto] = {}
    for name, attribute in node.attributes:
        if name not in formals:
            raise ValidationError(
                f"attribute {name!r} is not one that version {schema.since_version} of the op has "
                f"({', '.join(sorted(formals)) or 'it has none'})"
            )
        if given.setdefault(name, attribute) != attribute:
            raise ValidationError(f"attribute {name!r} is given twice, with different values")
        _check_attribute(attribute, formals[name])
    for name, formal in formals.items():
        if formal.required and name not in given:
            raise ValidationError(f"attribute {name!r} is required, but missing")
        if formal.default_value.type:
            given.setdefault(name, formal.default_value)
    return {name: _plain(onnx.helper.get_attribute_value(each)) for name, each in given.items()}


def _check_attribute(attribute: onnx.AttributeProto, formal: OpSchema.Attribute) -> None:
    if attribute.ref_attr_name:
        raise ValidationError(f"attribute {formal.name!r} refers to a function, but is in none")
    # A value in the field of another type would be read as a zero.
    fields = {field.name for field, _ in attribute.ListFields()} - {"name", "type", "doc_string"}
    code: Any = formal.type
    kind = code.name.lower()
    field = {"float": "f", "int": "i", "string": "s", "tensor": "t", "graph": "g"}.get(kind, kind)
    if attribute.type != int(code) or not fields <= {field}:
        raise ValidationError(f"attribute {formal.name!r} must hold {kind}, and does not")


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return text(value) if isinstance(value, bytes) else value
