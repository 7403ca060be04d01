"""ONNX Runtime's own ops, against its schemas and its results."""

import numpy as np
import onnx
import pytest

import sketch as sk
from sketch.onnx import lowerings  # noqa: F401  (fills the table)
from sketch.onnx.contributed import DOMAIN, contributed_schema
from sketch.onnx.table import LOWERINGS
from tests.onnx.models import node_model, normal, refusal, runtime_session
from tests.onnx.test_quantized import levels

OPS = [name.removeprefix(f"{DOMAIN}.") for name in LOWERINGS if name.startswith(DOMAIN)]
# The quantizer copies these from the ops that it replaces.
ADDED = {"QLinearAveragePool": {"dilations"}, "QEmbedLayerNormalization": {"mask_index_type"}}
ABSENT_TYPES = ("bfloat16", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float4e2m1")


@pytest.mark.parametrize("op", OPS)
def test_the_schema_is_the_runtimes(op):
    state = pytest.importorskip("onnxruntime.capi._pybind_state")
    (theirs,) = (x for x in state.get_all_operator_schema() if (x.domain, x.name) == (DOMAIN, op))
    ours, absent = contributed_schema(op), {f"tensor({name})" for name in ABSENT_TYPES}
    for own, other in ((ours.inputs, theirs.inputs), (ours.outputs, theirs.outputs)):
        assert [(x.option.name, x.types) for x in own] == [
            (x.option.name, x.types - absent) for x in other
        ]
    assert (ours.min_input, ours.max_input) == (theirs.min_input, theirs.max_input)
    assert set(ours.attributes) == set(theirs.attributes) | ADDED.get(op, set())
    for name, other in theirs.attributes.items():
        own, default = ours.attributes[name], onnx.AttributeProto.FromString(other._default_value)
        assert (own.type.name, own.required) == (other.type.name, other.required), name
        assert [getattr(own.default_value, x) for x in ("type", "f", "i", "s")] == [
            getattr(default, x) for x in ("type", "f", "i", "s")
        ], name
    lowering = LOWERINGS[f"{DOMAIN}.{op}"]
    assert set(ours.attributes) <= {*lowering.parameters, *lowering.inert, *lowering.only}


f, i8, u8 = np.float32, np.int8, np.uint8
S, U = levels((2, 4, 5, 7), i8), levels((2, 4, 5, 7), u8)
M, W = levels((5, 24), u8), levels((24, 36), i8) // 2
COLUMNS = np.abs(normal(36)) / 200 + f(0.001)
TOKENS, PROJECTION, BIAS = normal(2, 5, 24), normal(24, 36) / 4, normal(36)
QUANTIZED = [levels((2, 5, 24), u8), W, BIAS, f(0.01)]
IDS, SEGMENTS = np.int32([[3, 0, 8, 1, 1], [2, 2, 7, 0, 5]]), np.int32([[0, 0, 1, 1, 1]] * 2)
MASK = np.int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
TABLES = [normal(9, 24), normal(6, 24), normal(2, 24), normal(24), normal(24, seed=1)]
BYTE_TABLES = [levels(x.shape, u8, seed) for seed, x in enumerate(TABLES)]
SCALES, ZEROS = [*f([0.01, 0.02, 0.03, 0.01, 0.02])], [*u8([120, 131, 7, 0, 255])]
POOL = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 0, 0]}


def lstm(sides, per_channel, lengths=None, dtype=i8):
    shape = (sides, 32) if per_channel else (sides,)
    x, state = normal(4, 2, 12), normal(sides, 2, 8)
    w, r = (levels((sides, rows, 32), dtype) // 2 for rows in (12, 8))
    scale = np.abs(normal(*shape)) / 300 + f(0.002)
    zero = np.full(shape, 0 if dtype == i8 else 60, dtype)
    rest = normal(sides, 64), lengths, state, state / 2, normal(sides, 24) / 2
    return [x, w, r, *rest, scale, zero, scale * 2, zero]


# The op, its operands, and its attributes. The first few are quick tests.
CASES = [
    ("QLinearAdd", [S, f(0.5), i8(2), S[0, :, :1], f(0.5), i8(0), f(1), i8(3)], {}),
    ("QLinearSoftmax", [U, f(0.02), None, f(1 / 256), u8(0)], {"opset": 11}),
    ("QLinearWhere", [S[0] > 0, U, f(0.1), u8(9), U[1, 0], f(0.3), u8(99), f(0.2), u8(70)], {}),
    ("QGemm", [M, f(0.1), u8(99), W, COLUMNS, np.zeros(36, i8), levels((5, 1), "i2").astype("i4")],
     {"alpha": 0.5}),
    ("QAttention", [*QUANTIZED, COLUMNS, np.int32([3, 5]), u8(128)], {"num_heads": 3}),
    ("DynamicQuantizeLSTM", lstm(1, True), {"hidden_size": 8, "outputs": 3}),
    ("MatMulNBits", [TOKENS, levels((7, 2, 8), u8), normal(7, 2), levels((7, 1), u8)],
     {"K": 24, "N": 7, "block_size": 16}),
    ("QLinearAdd", [U, f(0.1), u8(3), u8(7), f(0.07), u8(0), f(0.2), u8(11)], {}),
    ("QLinearMul", [S, f(0.5), i8(4), S[::-1] // 40, f(0.5), i8(0), f(0.5), i8(1)], {}),
    ("QLinearSigmoid", [S, f(0.05), None, f(1 / 127), None], {}),
    ("QLinearLeakyRelu", [S, f(0.1), i8(30), f(0.02), None], {}),
    ("QLinearLeakyRelu", [U, f(0.1), u8(130), f(0.1), u8(90)], {"alpha": 0.3}),
    ("QLinearSoftmax", [S, f(0.02), i8(3), f(1 / 256), i8(-128)], {"opset": 11, "axis": 2}),
    ("QLinearSoftmax", [S, f(0.02), i8(3), f(1 / 256), i8(-128)], {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", [U, f(0.02), u8(3), f(1 / 256), u8(0)], {"opset": 13}),
    ("QLinearAveragePool", [S, f(0.1), i8(0), f(0.083), i8(0)], POOL),
    ("QLinearAveragePool", [U, f(0.5), u8(9), f(0.5), u8(3)], POOL | {"channels_last": 1}),
    ("QLinearAveragePool", [U, f(0.5), u8(9), f(0.5), u8(3)], POOL | {"ceil_mode": 1}),
    ("QLinearAveragePool", [U, f(0.5), u8(9), f(0.5), u8(3)], POOL | {"count_include_pad": 1}),
    ("QLinearAveragePool", [U, f(0.5), u8(9), f(0.5), u8(3)],
     POOL | {"count_include_pad": 1, "ceil_mode": 1}),
    ("QLinearAveragePool", [S[0], f(0.5), i8(9), f(0.5), i8(3)],
     {"kernel_shape": [4], "auto_pad": "SAME_LOWER", "strides": [2]}),
    ("QLinearGlobalAveragePool", [S, f(0.1), i8(9), f(0.03), i8(3)], {}),
    ("QLinearGlobalAveragePool", [U, f(0.5), u8(9), f(0.5), u8(3)], {"channels_last": 1}),
    ("QLinearConcat", [f(0.1), i8(5), S, f(0.1), i8(5), S[..., :2], f(0.04), i8(-9)],
     {"axis": -1, "passed": [2, 5]}),
    ("QLinearConv", [U, f(0.1), u8(99), levels((6, 7, 2, 2), i8) // 2, f(0.01), i8(0), f(0.3),
                     u8(128), np.arange(6, dtype="i4") * 99], {"channels_last": 1}),
    ("QGemm", [M.T, f(0.1), u8(99), W.T, f(0.01), i8(3), None, f(0.5), u8(100)],
     {"transA": 1, "transB": 1}),
    ("QGemm", [M.view(i8), f(0.1), i8(9), W.T, COLUMNS, np.zeros(36, i8), np.int32([700]), f(0.4),
               i8(-3)], {"transB": 1, "alpha": 2.0}),
    ("MatMulIntegerToFloat", [M, W, f(0.1), COLUMNS, u8(7), levels(36, i8), BIAS], {}),
    ("MatMulIntegerToFloat", [M[0], W, f(0.1), COLUMNS], {}),
    ("MatMulIntegerToFloat", [M, W[:, :5], COLUMNS[:5], f(0.1)], {}),
    ("QLinearAveragePool", [U, f(0.5), u8(9), f(0.5), u8(3)],
     {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1}),
    ("Attention", [TOKENS, PROJECTION, BIAS, np.int32([3, 5, 0, 5, 10, 0, 5, 10])],
     {"num_heads": 3}),
    ("QGemm", [M, f(0.1), u8(99), W, f(0.01), i8(0), None, f(0.5)], {}),
    ("QGemm", [M, f(0.1), u8(99), W, f(0.01), i8(0), None, None, u8(30)], {}),
    ("DynamicQuantizeMatMul", [TOKENS, W, f(0.01), None, BIAS], {}),
    ("QuantizeLinear", [TOKENS, f([1, 2, 3, 4, 5]) / 30000, levels(5, "i2")], {}),
    ("QuantizeLinear", [TOKENS, f(0.01)], {}),
    ("DequantizeLinear", [levels((3, 4), "u2"), f([1, 2, 3]), levels(3, "u2", 1)], {"axis": 0}),
    ("DynamicQuantizeLSTM", lstm(2, False, dtype=u8),
     {"hidden_size": 8, "outputs": 3, "direction": "bidirectional", "clip": 2.0}),
    ("DynamicQuantizeLSTM", lstm(1, False, np.int32([4, 4])),
     {"hidden_size": 8, "direction": "reverse", "input_forget": 1}),
    ("QAttention", [*QUANTIZED, f(0.002), MASK, u8(120), i8(2)], {"num_heads": 2, "scale": 0.1}),
    ("QAttention", [*QUANTIZED, f(0.002), None, u8(120), None, normal(2, 2, 3, 4, 4)],
     {"num_heads": 3, "unidirectional": 1, "outputs": 2}),
    ("Attention", [TOKENS, PROJECTION, BIAS, MASK], {"num_heads": 3, "unidirectional": 1}),
    ("Attention", [TOKENS, PROJECTION, BIAS, np.int32([4, 5, 0, 2])], {"num_heads": 3}),
    ("Attention", [TOKENS, PROJECTION, BIAS, np.int32([0, 2])],
     {"num_heads": 3, "mask_filter_value": -2.0}),
    ("Attention", [TOKENS, PROJECTION, BIAS, np.int32([[0], [1]])], {"num_heads": 1}),
    ("Attention", [TOKENS, PROJECTION, BIAS, MASK[:, None] * MASK[0, ::-1, None] | MASK[:, None],
                   None, normal(1, 2, 5, 5)], {"num_heads": 2, "qkv_hidden_sizes": [10, 10, 16]}),
    ("Attention", [TOKENS, PROJECTION, BIAS, np.int32([7, 9]), normal(2, 2, 3, 4, 4)],
     {"num_heads": 3, "outputs": 2}),
    ("EmbedLayerNormalization", [IDS, SEGMENTS, *TABLES, MASK], {"outputs": 3}),
    ("EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, *TABLES[3:], None, IDS[:1] // 2],
     {"outputs": 2, "epsilon": 0.5}),
    ("QEmbedLayerNormalization", [IDS, SEGMENTS, *BYTE_TABLES, MASK, *SCALES, *ZEROS],
     {"outputs": 2}),
    ("QEmbedLayerNormalization",
     [IDS, None, *(None if at % 5 == 2 else x for at, x in enumerate(BYTE_TABLES)), None,
      *(None if at % 5 == 2 else x for at, x in enumerate(SCALES + ZEROS))], {"outputs": 2}),
    ("SkipLayerNormalization", [TOKENS, TOKENS[0] * 2, *TABLES[3:], normal(24, seed=2)],
     {"outputs": 4}),
    ("SkipLayerNormalization", [TOKENS, TOKENS[::-1], TABLES[3]], {}),
    ("Gelu", [TOKENS], {}),
    ("BiasGelu", [TOKENS, TABLES[3]], {}),
    ("FastGelu", [TOKENS, TABLES[3]], {}),
    ("QuickGelu", [TOKENS], {}),
    ("FusedMatMul", [TOKENS, TOKENS], {"transA": 1, "alpha": 0.5}),
    ("FusedMatMul", [normal(5, 2, 3, 4), normal(6, 2, 3, 4)],
     {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ("MatMulNBits", [TOKENS, levels((7, 1, 32), u8), normal(7) / 9, None, None, normal(7)],
     {"K": 24, "N": 7, "block_size": 32, "bits": 8}),
    ("MatMulNBits", [TOKENS, levels((7, 2, 4), u8), normal(7, 2)],
     {"K": 24, "N": 7, "block_size": 16, "bits": 2}),
    ("MatMulNBits", [normal(3, 32), levels((7, 2, 8), u8), normal(7, 2), normal(7, 2) + 8,
                     np.arange(32, dtype="i4") % 2], {"K": 32, "N": 7, "block_size": 16}),
    ("MatMulBnb4", [TOKENS, levels(84, u8), normal(11)],
     {"K": 24, "N": 7, "block_size": 16, "quant_type": 0}),
    ("MatMulBnb4", [TOKENS, levels(84, u8), normal(6)],
     {"K": 24, "N": 7, "block_size": 32, "quant_type": 1}),
    ("GatherBlockQuantized", [levels((9, 24), u8), IDS, normal(9, 3), levels((9, 2), u8)],
     {"block_size": 16, "passed": [1]}),
    ("GatherBlockQuantized", [levels((9, 24), u8), -IDS, normal(9, 2)],
     {"block_size": 16, "bits": 8, "passed": [1]}),
]  # fmt: skip
ROUNDS = 10


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [pytest.param(*case, id=f"{case[0]}-{at}") for at, case in enumerate(CASES)],
)
def test_results_are_the_runtimes(op, operands, attributes, outputs_of):
    model, inputs = node_model(f"{DOMAIN}.{op}", operands, **attributes)
    expected = runtime_session(model).run(None, inputs)
    results = outputs_of(sk.from_onnx(model), *inputs.values())
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if result.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)
        else:
            # A last bit can move a tie to the next level.
            distance = np.abs(result.astype(int) - wanted)
            assert distance.max() <= (result.dtype != np.int32)
            assert distance.mean() < 0.02


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("QLinearAdd", [S, f(0.1), None, S[0], f(0.07), None, f(0.2), None], {}),
        ("QLinearMul", [S, f(0.1), None, S[0], f(0.07), None, f(0.5), None], {}),
        ("QLinearAveragePool", [S, f(0.1), None, f(0.083), None], POOL),
    ],
)
def test_a_zero_point_that_is_left_out_is_a_zero_of_the_operands_type(op, operands, attributes):
    """The runtime's schemas allow that, but its type inference does not."""
    whole = [i8(0) if each is None else each for each in operands]
    model, inputs = node_model(f"{DOMAIN}.{op}", whole, **attributes)
    (expected,) = runtime_session(model).run(None, inputs)
    result = sk.onnx.load(node_model(f"{DOMAIN}.{op}", operands[:-1], **attributes)[0])(S)
    assert result.dtype == i8
    assert np.abs(result.astype(int) - expected).max() <= 1


def test_the_mean_that_the_runtime_only_declares():
    operands = [S, f(0.5), None, f(0.25)]
    model, _ = node_model(f"{DOMAIN}.QLinearReduceMean", operands, axes=[-2, 3], keepdims=0)
    expected = np.rint(S.mean((2, 3)) * 2).astype(i8)
    np.testing.assert_array_equal(sk.onnx.load(model)(S), expected, strict=True)


def test_every_op_has_a_case():
    assert {case[0] for case in CASES} | {"QLinearReduceMean"} == set(OPS)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "reason"),
    [
        ("QLinearAdd", [S, f(1), None, U, f(1), None, f(1)], {}, "mix int8 and uint8"),
        ("QLinearSigmoid", [S, f(1), None, f(1), u8(0)], {}, "mix int8 and uint8"),
        ("QLinearSigmoid", [S, f([1, 2, 3, 4]), None, f(1)], {}, "one number"),
        ("QLinearSigmoid", [S, f(1)], {}, "at least 4"),
        ("QLinearSigmoid", [S, f(1), None, f(1)], {"alpha": 1.0}, "'alpha' is not one"),
        ("QLinearSoftmax", [S, f(1), None, f(1), i8(0)], {}, "'opset' is required"),
        ("QLinearConcat", [f(1), i8(0), S, f(1), i8(0), S], {"axis": 0}, "followed by its scale"),
        ("QLinearConcat", [f(1), i8(0), U, f(1), u8(0)], {"axis": 0}, "must be int8"),
        ("QGemm", [M, f(1), u8(0), W, f(1), i8(0)], {"beta": 2.0}, "'beta' is not one"),
        ("QAttention", [*QUANTIZED, f(1)], {"num_heads": 5}, "num_heads must divide"),
        ("QAttention", [*QUANTIZED, f(1)], {"num_heads": 3, "do_rotary": 1}, "do_rotary=1"),
        ("QAttention", [*QUANTIZED, f(1), MASK[:, :4]], {"num_heads": 3}, "mask_index has shape"),
        ("MatMulNBits", [TOKENS, levels(9, u8), normal(7)], {"K": 24, "N": 7, "block_size": 32},
         "B has shape"),
        ("MoE", [TOKENS], {}, "not supported"),
    ],
)  # fmt: skip
def test_a_node_against_its_schema_is_refused(op, operands, attributes, reason):
    assert reason in refusal(node_model(f"{DOMAIN}.{op}", operands, **attributes)[0])


def mutated(operands, attributes, generator):
    """One operand has another shape or is left out, or one attribute has another value."""
    operands, attributes = list(operands), dict(attributes)
    names = [name for name in attributes if name not in ("passed", "outputs")]
    if names and generator.random() < 0.3:
        name = names[generator.integers(len(names))]
        if isinstance(old := attributes[name], list):
            attributes[name] = [old[:1], old * 2, [0] * len(old), [-1] * len(old)][
                generator.integers(4)
            ]
        elif not isinstance(old, str):
            attributes[name] = type(old)(generator.choice([-7, -1, 0, 1, 5, 2**40]))
        return operands, attributes
    at = generator.integers(len(operands))
    x = np.asarray(f(1) if operands[at] is None else operands[at])
    shapes = [(), (0,), (1,), (1, 1), (3,), x.shape[1:], x.shape[::-1], (*x.shape, 2)]
    shapes += [(2, *x.shape), (0, *x.shape[1:]), (*x.shape[:-1], 0), (*x.shape[:-1], 1)]
    choice = generator.integers(len(shapes) + 1)
    operands[at] = np.resize(x, shapes[choice]) if choice < len(shapes) else None
    return operands, attributes


def test_a_mutated_node_is_imported_or_refused():
    generator, refused, count = np.random.default_rng(0), 0, ROUNDS * len(CASES)
    for op, operands, attributes in CASES * ROUNDS:
        operands, attributes = mutated(operands, attributes, generator)
        model, _ = node_model(f"{DOMAIN}.{op}", operands, **attributes)
        try:
            sk.from_onnx(model)
        except sk.ValidationError:
            refused += 1
    assert count / 4 < refused < count
