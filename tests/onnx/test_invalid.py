"""Values that an op's definition rules out are errors, whether the file or the call gives them."""

import numpy as np
import pytest

import sketch as sk
from tests.onnx.models import node_model, normal, parse, refusal

f = np.float32
X, IMAGE, WEIGHTS = normal(2, 3, 4), normal(1, 2, 4, 4), normal(2, 2, 2, 2)
Q, K, ANGLES = normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(6, 2)
IDS, TABLE = np.int32([[0, 1, 2], [3, 4, 0]]), normal(5, 4)


def ints(*values):
    return np.array(values, np.int64)


def recurrent(op, gates, lengths):
    operands = [normal(3, 2, 4), normal(1, 2 * gates, 4), normal(1, 2 * gates, 2), None]
    return op, [*operands, np.int32(lengths)], {"hidden_size": 2}


def attention(lengths, mask=None):
    return "Attention", [Q, K, K, mask, None, None, ints(*lengths)], {"version": 24}


EMBED = [TABLE, TABLE, None, normal(4), normal(4)]
# Nodes whose last operand is at the ends of its range, the name of that, and values beyond.
RANGES = [
    (recurrent("RNN", 1, [3, 0]), "sequence_lens", [4, -1]),
    pytest.param(recurrent("GRU", 3, [3, 0]), "sequence_lens", [4, -1], marks=pytest.mark.slow),
    pytest.param(recurrent("LSTM", 4, [3, 0]), "sequence_lens", [4, -1], marks=pytest.mark.slow),
    (attention([5, 0]), "nonpad_kv_seqlen", [6, -1, 2**32 + 1]),
    pytest.param(attention([4, 1], np.ones((3, 4), bool)), "nonpad_kv_seqlen", [5],
                 marks=pytest.mark.slow),
    (("RotaryEmbedding", [Q, ANGLES, ANGLES, ints([0, 1, 5], [2, 3, 4])], {"version": 23}),
     "position_ids", [6, -1]),
    pytest.param(("com.microsoft.Attention", [X, normal(4, 12), normal(12), np.int32([3, 0])],
                  {"num_heads": 2}), "mask_index", [4, -1], marks=pytest.mark.slow),
    pytest.param(("com.microsoft.EmbedLayerNormalization", [IDS, None, *EMBED, None, IDS], {}),
                 "position_ids", [5, -1], marks=pytest.mark.slow),
]  # fmt: skip


@pytest.mark.parametrize(("node", "name", "beyond"), RANGES)
def test_lengths_and_places_out_of_range(node, name, beyond):
    op, (*others, good), attributes = node
    model, inputs = node_model(op, [*others, good], [0, len(others)], **attributes)
    loaded = sk.onnx.load(model)
    expected = loaded(inputs)["y0"]
    for value in beyond:
        bad, reason = good.copy(), f"'y0': {name} holds {value}, but must be from 0 to"
        bad.flat[-1] = value
        assert reason in refusal(node_model(op, [*others, bad], **attributes)[0])
        with pytest.raises(IndexError, match=reason):
            loaded(others[0], bad)
    np.testing.assert_array_equal(loaded(inputs)["y0"], expected)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "reason"),
    [
        ("Transpose", [X], {"perm": [-1, 0, 1]}, "count the axes from 0"),
        ("Reshape", [X[:0], ints(0, -1)], {"allowzero": 1}, "reshape"),
        ("Split", [X], {"outputs": 2}, "needs split or num_outputs"),
        ("Dropout", [X, f(1)], {}, "ratio is 1.0"),
        ("Mod", [X, X], {}, "fmod=1"),
        ("Sum", [X, X[0]], {"version": 7}, "does not broadcast"),
        ("Max", [X, X[0]], {"version": 7}, "does not broadcast"),
        ("Gemm", [X[0], X[0].T, normal(7)], {"beta": 0.0}, "does not broadcast"),
        ("Einsum", [X, X[0]], {"equation": "...k,...k->..."}, "equally many axes"),
        ("ConvTranspose", [IMAGE, WEIGHTS], {"output_padding": [0, 1]}, "less than the stride"),
        ("Upsample", [IMAGE, f([1, 1, 0.5, 1])], {"version": 9}, "1 or more"),
        ("GridSample", [IMAGE, WEIGHTS[:1]], {"mode": "bilinear"}, "'linear'"),
        ("GridSample", [IMAGE, WEIGHTS[:1]], {"mode": "cubic", "version": 16}, "'bicubic'"),
        ("ScatterND", [X[:, :0], ints([7]), X[:1, :0]], {}, "out of range"),
        ("ScatterND", [X, ints([0], [-2]), X], {"version": 29}, "a place twice"),
        ("ScatterElements", [X[0], ints([1], [1]), normal(2, 1)], {"version": 29}, "a place twice"),
        ("QuantizeLinear", [X, f(1), np.int8([1, 2, 3])], {}, "must agree"),
        ("DequantizeLinear", [np.int8(X), f([1, 2, 3]), np.int8(1)], {}, "must agree"),
        ("Attention", [Q, K, K, np.ones((3, 3), bool)], {"version": 23}, "does not broadcast"),
        ("Attention", [Q, K, K], {"version": 23, "scale": -1.0}, "must not be negative"),
        ("com.microsoft.EmbedLayerNormalization", [np.zeros((1, 6), "i4"), None, *EMBED], {},
         "position_ids holds 5"),
    ],
)  # fmt: skip
def test_what_the_file_gives(op, operands, attributes, reason):
    assert reason in refusal(node_model(op, operands, **attributes)[0])


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "reason"),
    [
        ("ReverseSequence", [X, ints(2, 3, 0)], {}, "sequence_lens holds [3]"),
        ("ReverseSequence", [X, ints(2, -1, 0)], {}, "sequence_lens holds [-1]"),
        ("RoiAlign", [IMAGE, f([[0, 0, 2, 2]]), ints(-1)], {}, "batch_indices"),
        ("NegativeLogLikelihoodLoss", [X[0], ints(0, -1, 2)], {}, "target"),
        ("SoftmaxCrossEntropyLoss", [X[0], ints(0, -1, 2)], {"ignore_index": 2}, "target"),
        ("NonMaxSuppression", [X, normal(2, 1, 3), ints(2), f([2])], {}, "iou_threshold"),
        ("HannWindow", [np.int64(-1)], {}, "size is -1"),
        ("DFT", [X[..., :2], None, np.int64(-1)], {}, "axis -1"),
        ("DFT", [X[..., :2], None, np.int64(4)], {}, "axis 4"),
        ("DFT", [X[..., :2]], {"onesided": 1}, "one-sided"),
        ("STFT", [X[..., :1], np.int64(-1), None, np.int64(2)], {}, "frame_step"),
        ("SplitToSequence", [X, ints(1, 2)], {}, "add to 2"),
        ("SplitToSequence", [X, np.int64(-1)], {}, "split is -1"),
        ("TensorScatter", [X, X[:, :2], ints(-1, 0)], {"version": 24}, "write_indices"),
        ("AffineGrid", [X[:, :2, :3], ints(3, 1, 2, 2)], {}, "does not transform"),
        ("Det", [ints([1, 2], [3, 4])], {}, "int64"),
    ],
)
def test_constants_of_an_op_without_a_lowering(op, operands, attributes, reason):
    assert reason in refusal(node_model(op, operands, passed=[], **attributes)[0])


def test_a_check_of_constants_is_made_at_import():
    body = "s = Sin(w) at = Cast<to = 7>(s) g = GatherElements(w, at) y = Add(x, g)"
    workload = sk.from_onnx(parse(f"(float[4] x) => (y) {{ {body} }}", w=X[0, 0])).compile()
    assert [kernel.ops for kernel in workload.kernels] == [("add",)]
    model = parse(f"(float[4] x) => (y) {{ {body.replace('Sin', 'Exp')} }}", w=f([0, 0, 0, 2]))
    assert "index 7 is out of range" in refusal(model)
