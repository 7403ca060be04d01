"""Seeded random graphs of each family, against the references and against fuse=False."""

import numpy as np
import pytest

import sketch as sk
from tests.fuzz.__main__ import tester
from tests.ops.support import normal, run

# Scripts in the letters of tests.fuzz.generate.FAMILIES, and how many graphs of each to draw.
FAMILIES = {
    "fused pool": ("epe", 24),
    "two pools": ("ppe", 8),
    "adaptive pool": ("eae", 8),
    "convolution": ("ece", 12),
    "convolution and pool": ("cep", 6),
    "transposed convolution": ("ete", 12),
    "matmul": ("me", 10),
    "reduction": ("ere", 10),
    "softmax": ("s", 5),
    "resize": ("ze", 6),
    "sibling windows": ("bj", 5),
    "wide 3x3 convolution": ("wej", 5),
    "depthwise convolution": ("ede", 6),
    "index maps": ("iiei", 12),
}
CASES = [
    pytest.param(
        script,
        1000 * index + seed,
        id=f"{family}-{seed}",
        marks=[pytest.mark.slow] * (seed % 6 > 0),
    )
    for index, (family, (script, count)) in enumerate(FAMILIES.items())
    for seed in range(count)
]


@pytest.mark.parametrize(("script", "seed"), CASES)
def test_random_graph(script, seed):
    tester.run(seed, script=script, fixed_sizes=seed % 3 != 1)


@pytest.mark.parametrize(
    ("layout", "shape", "weights", "attributes"),
    [
        ("NCW", (2, 6, 41), (4, 3, 5), {"stride": 3, "pad": ((1, 4),), "groups": 2}),
        ("NCHW", (1, 5, 12, 19), (7, 5, 3, 2), {"stride": (2, 1), "dilation": (1, 3), "pad": 1}),
        ("NHWC", (1, 11, 14, 18), (18, 1, 4, 4), {"stride": 2, "pad": 1, "groups": 18}),
        ("NDHWC", (1, 5, 6, 7, 3), (8, 3, 2, 3, 3), {"stride": 2}),
    ],
)
def test_transposed_convolution_is_the_adjoint(layout, shape, weights, attributes):
    rank = len(layout) - 2
    x, w = normal(shape), normal(weights, seed=1)
    forward = run(getattr(sk, f"Conv{rank}d")(**attributes), x, w, layout=layout)
    y = normal(forward.shape, seed=2)

    # The forward op rounds down, and output_padding brings back the inputs that it left over.
    transposed = getattr(sk, f"ConvTranspose{rank}d")
    shortest = sk.is_supported_op(transposed(**attributes), sk.TensorInfo(y.shape, "f4", layout), w)
    lengths = zip(layout, shape, shortest.output.shape, strict=True)
    left_over = [whole - short for name, whole, short in lengths if name in "DHW"]
    backward = run(transposed(**attributes, output_padding=left_over), y, w, layout=layout)

    terms = forward.astype(np.float64) * y
    assert abs(terms.sum() - (x.astype(np.float64) * backward).sum()) < 1e-6 * abs(terms).sum()


def test_resize_by_scales_and_from_a_region():
    x = np.arange(1, 17, dtype="float32").reshape(4, 4)

    def resized(x):
        scaled = sk.resize(x[:1], scales=0.6, axes=[1])
        region = [(0.5, 1.5)]
        cropped = sk.resize(
            x[:1], 3, coordinates="tf_crop_and_resize", axes=[1], roi=region, extrapolation=-9
        )
        return sk.concatenate([scaled, cropped], 1)

    np.testing.assert_allclose(run(resized, x), [[4 / 3, 3, 2.5, 4, -9]], rtol=1e-6)
