"""The schemas of the `com.microsoft` ops that have lowerings, as ONNX Runtime defines them.

An operand is written `name:type`, with `?` after an optional one and `*` after one that repeats.
Operands of the same type variable must have the same type; a digit tells two variables apart.
"""

import functools
from typing import Any, NamedTuple

import onnx
from onnx.defs import OpSchema

DOMAIN = "com.microsoft"

_TYPE_VARIABLES = {
    "Byte": "int8 uint8",
    "Real": "float16 float",
    "AnyReal": "float16 float double",
    "Level": "int4 uint4 int8 uint8 int16 uint16",
    "Sum": "int4 uint4 int8 uint8 int16 uint16 int32",
    "Packed": "int4 uint4 uint8 float8e4m3fn",
    "ByteOrFloat": "int8 uint8 float",
    "Zero": "uint8 float16 float",
    "Index": "int32 int64",
}
INT, INTS = OpSchema.AttrType.INT, OpSchema.AttrType.INTS
FLOAT, FLOATS = OpSchema.AttrType.FLOAT, OpSchema.AttrType.FLOATS
STRINGS = OpSchema.AttrType.STRINGS


class _Required(NamedTuple):
    type: OpSchema.AttrType


_UNARY = "X:Byte X_scale:float X_zero_point:Byte? Y_scale:float Y_zero_point:Byte? -> Y:Byte"
_BINARY = (
    "A:Byte A_scale:float A_zero_point:Byte? B:Byte B_scale:float B_zero_point:Byte? "
    "C_scale:float C_zero_point:Byte? -> C:Byte"
)
_WINDOW = {"auto_pad": "NOTSET", "pads": INTS, "strides": INTS, "dilations": INTS}
_ATTENTION = {
    "num_heads": _Required(INT), "unidirectional": 0, "scale": FLOAT, "mask_filter_value": FLOAT,
    "do_rotary": INT, "past_present_share_buffer": INT,
}  # fmt: skip
_MATRIX = {"K": _Required(INT), "N": _Required(INT), "block_size": _Required(INT)}

# Each op's operands, and each attribute's default, or else its type.
_OPS: dict[str, tuple[str, dict[str, Any]]] = {
    "QuantizeLinear": ("x:Real y_scale:Real y_zero_point:Level? -> y:Level", {"axis": INT}),
    "DequantizeLinear": ("x:Sum x_scale:Real x_zero_point:Sum? -> y:Real", {"axis": INT}),
    "QLinearAdd": (_BINARY, {}),
    "QLinearMul": (_BINARY, {}),
    "QLinearSigmoid": (_UNARY, {}),
    "QLinearLeakyRelu": (_UNARY, {"alpha": 0.01}),
    "QLinearSoftmax": (
        "X:Byte X_scale:float x_zero_point:Byte? y_scale:float y_zero_point:Byte -> Y:Byte",
        {"opset": _Required(INT), "axis": -1},
    ),
    "QLinearReduceMean": (_UNARY, {"axes": _Required(INTS), "keepdims": _Required(INT)}),
    # The quantizer copies `dilations` from AveragePool, although the runtime's schema lacks it.
    "QLinearAveragePool": (
        _UNARY,
        {"kernel_shape": _Required(INTS), "ceil_mode": 0, "count_include_pad": 0}
        | {"channels_last": 0, **_WINDOW},
    ),
    "QLinearGlobalAveragePool": (_UNARY.replace("?", ""), {"channels_last": 0}),
    "QLinearConcat": (
        "Y_scale:float Y_zero_point:Byte inputs:ByteOrFloat* -> Y:Byte",
        {"axis": _Required(INT)},
    ),
    "QLinearWhere": (
        "condition:bool X:Byte x_scale:float x_zero_point:Byte Y:Byte y_scale:float "
        "y_zero_point:Byte z_scale:float z_zero_point:Byte -> Z:Byte",
        {},
    ),
    "QLinearConv": (
        "x:Byte1 x_scale:float x_zero_point:Byte1 w:Byte2 w_scale:float w_zero_point:Byte2 "
        "y_scale:float y_zero_point:Byte3 B:int32? -> y:Byte3",
        {"kernel_shape": INTS, "group": 1, "channels_last": 0, **_WINDOW},
    ),
    "QGemm": (
        "A:Byte1 a_scale:float a_zero_point:Byte1 B:Byte2 b_scale:float b_zero_point:Byte2 "
        "C:int32? y_scale:float? y_zero_point:Byte3? -> Y:ByteOrFloat",
        {"alpha": 1.0, "transA": 0, "transB": 0},
    ),
    "MatMulIntegerToFloat": (
        "A:Byte1 B:Byte2 a_scale:Real b_scale:Real a_zero_point:Byte1? b_zero_point:Byte2? "
        "bias:Real? -> Y:Real",
        {},
    ),
    "DynamicQuantizeMatMul": (
        "A:float B:Byte b_scale:float b_zero_point:Byte? bias:float? -> Y:float",
        {},
    ),
    "DynamicQuantizeLSTM": (
        "X:float W:Byte R:Byte B:float? sequence_lens:int32? initial_h:float? initial_c:float? "
        "P:float? W_scale:float W_zero_point:Byte R_scale:float R_zero_point:Byte "
        "-> Y:float? Y_h:float? Y_c:float?",
        {"direction": "forward", "input_forget": 0, "hidden_size": INT, "clip": FLOAT}
        | {"activations": STRINGS, "activation_alpha": FLOATS, "activation_beta": FLOATS},
    ),
    "MatMulNBits": (
        "A:Real B:uint8 scales:Real zero_points:Zero? g_idx:int32? bias:Real? -> Y:Real",
        {**_MATRIX, "bits": 4, "accuracy_level": 0, "weight_prepacked": 0},
    ),
    "MatMulBnb4": (
        "A:Real B:uint8 absmax:Real -> Y:Real",
        {**_MATRIX, "quant_type": _Required(INT), "transB": 1, "training_mode": 0},
    ),
    "GatherBlockQuantized": (
        "data:Packed indices:Index scales:Real zero_points:Packed? -> output:Real",
        {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
    ),
    "Attention": (
        "input:Real weights:Real bias:Real? mask_index:int32? past:Real? attention_bias:Real? "
        "past_sequence_length:int32? -> output:Real present:Real?",
        {**_ATTENTION, "qkv_hidden_sizes": INTS, "rotary_embedding_dim": INT},
    ),
    "QAttention": (
        "input:Byte1 weight:Byte2 bias:Real input_scale:Real weight_scale:Real mask_index:int32? "
        "input_zero_point:Byte1? weight_zero_point:Byte2? past:Real? -> output:Real present:Real?",
        _ATTENTION,
    ),
    "EmbedLayerNormalization": (
        "input_ids:int32 segment_ids:int32? word_embedding:Real position_embedding:Real "
        "segment_embedding:Real? gamma:Real beta:Real mask:int32? position_ids:int32? "
        "-> output:Real mask_index:int32? embedding_sum:Real?",
        {"epsilon": 1e-12, "mask_index_type": INT},
    ),
    "QEmbedLayerNormalization": (
        "input_ids:int32 segment_ids:int32? word_embedding:Byte position_embedding:Byte "
        "segment_embedding:Byte? gamma:Byte beta:Byte mask:int32? word_embedding_scale:float "
        "position_embedding_scale:float segment_embedding_scale:float? gamma_scale:float "
        "beta_scale:float word_embedding_zero_point:Byte position_embedding_zero_point:Byte "
        "segment_embedding_zero_point:Byte? gamma_zero_point:Byte beta_zero_point:Byte "
        "-> output:float mask_index:int32",
        # The quantizer copies this one too from the op that it replaces.
        {"epsilon": 1e-12, "mask_index_type": INT},
    ),
    "SkipLayerNormalization": (
        "input:Real skip:Real gamma:Real beta:Real? bias:Real? "
        "-> output:Real mean:float? inv_std_var:float? input_skip_bias_sum:Real?",
        {"epsilon": 1e-12},
    ),
    "Gelu": ("X:AnyReal -> Y:AnyReal", {}),
    "BiasGelu": ("A:AnyReal B:AnyReal -> C:AnyReal", {}),
    "FastGelu": ("X:AnyReal bias:AnyReal? -> Y:AnyReal", {}),
    "QuickGelu": ("X:AnyReal -> Y:AnyReal", {"alpha": 1.702}),
    "FusedMatMul": (
        "A:AnyReal B:AnyReal -> Y:AnyReal",
        {"alpha": 1.0, "transA": 0, "transB": 0, "transBatchA": 0, "transBatchB": 0},
    ),
}


@functools.cache
def contributed_schema(op: str) -> OpSchema:
    operands, attributes = _OPS[op]
    inputs, outputs = ([*map(_formal, side.split())] for side in operands.split("->"))
    variables = {each.type_str for each in (*inputs, *outputs) if each.type_str[0].isupper()}
    types = {name: _TYPE_VARIABLES[name.rstrip("123")].split() for name in sorted(variables)}
    return OpSchema(
        op,
        DOMAIN,
        1,
        inputs=inputs,
        outputs=outputs,
        type_constraints=[(k, [f"tensor({x})" for x in names], "") for k, names in types.items()],
        attributes=[_attribute(*each) for each in attributes.items()],
    )


def _formal(word: str) -> OpSchema.FormalParameter:
    name, kind = word.rstrip("?*").split(":")
    options = OpSchema.FormalParameterOption
    return OpSchema.FormalParameter(
        name,
        kind if kind[0].isupper() else f"tensor({kind})",
        param_option={"?": options.Optional, "*": options.Variadic}.get(word[-1], options.Single),
        is_homogeneous=word[-1] != "*",
    )


def _attribute(name: str, given: Any) -> OpSchema.Attribute:
    if isinstance(given, _Required):
        return OpSchema.Attribute(name, given.type, "", required=True)
    if isinstance(given, OpSchema.AttrType):
        return OpSchema.Attribute(name, given, "", required=False)
    return OpSchema.Attribute(name, onnx.helper.make_attribute(name, given), "")
